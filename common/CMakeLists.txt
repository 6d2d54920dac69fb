pontoon_library(common LINK Threads::Threads PACKAGES libuv inih libssl libcrypto libsystemd)
