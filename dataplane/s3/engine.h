/* engine.h: s3://, a store of objects. It needs an env from env_uv_new. */
#pragma once

#include "dataplane/engine.h"

extern const struct engine s3_engine;
