# In dependency order: a folder includes only folders above it.
pontoon_library(archive DIR archive LINK pt_common PACKAGES libcrypto)
pontoon_library(core DIR core LINK pt_kv pt_raft PACKAGES libcrypto)
pontoon_library(blobs DIR blobs LINK pt_core pt_layouts pt_dataplane PACKAGES libxxhash)
pontoon_library(fs DIR fs LINK pt_blobs)
pontoon_library(state DIR state LINK pt_fs)
pontoon_library(ops DIR ops LINK pt_state)
pontoon_library(fsck DIR fsck LINK pt_ops)
pontoon_library(nfs DIR nfs LINK pt_ops)

add_library(pt_node STATIC node.c revival.c)
target_link_libraries(pt_node PUBLIC pt_nfs pt_archive)

add_subdirectory(control)
add_subdirectory(ha)

pontoon_program(pontoon-mds main.c pt_plugin pt_control pt_ha)
target_sources(pontoon-mds PRIVATE config.c config_tls.c daemon.c lookout.c recover.c recover_backup.c
               recover_owner.c renewal.c)

# Faster than glibc's for many small rows. jemalloc is too, but hangs under the harness's libfaketime.
if(NOT PONTOON_SANITIZE)
  find_library(MIMALLOC mimalloc REQUIRED)
  target_link_libraries(pontoon-mds PRIVATE -Wl,--push-state,--no-as-needed ${MIMALLOC}
                                            -Wl,--pop-state)
endif()
