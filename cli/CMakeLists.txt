# The API client blocks and uses libcurl's sockets, so it is kept apart from the pNFS client.
pontoon_library(api DIR ../client/api LINK pt_common PACKAGES libcurl jansson)
pontoon_library(cli LINK pt_client pt_api pt_dataplane pt_archive Threads::Threads)
pontoon_program(pontoon main.c pt_cli)
