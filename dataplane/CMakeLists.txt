file(GLOB nfs3_engine CONFIGURE_DEPENDS nfs3/*.c)
pontoon_library(dataplane SOURCES ${nfs3_engine} LINK pt_rpc)

pontoon_library(s3 DIR s3 LINK pt_dataplane Threads::Threads
                PACKAGES libcurl expat libcrypto libxxhash)

pontoon_library(plugin DIR plugin LINK pt_s3 Threads::Threads ${CMAKE_DL_LIBS})
install(FILES include/pontoon/engine.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/pontoon
        COMPONENT header)

pontoon_library(data_server DIR server LINK pt_rpc PACKAGES liburing)
pontoon_program(pontoon-ds server/main.c pt_data_server)
