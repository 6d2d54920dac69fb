openapi: 3.1.0
info:
  title: Pontoon control API
  version: "1"
  description: api.md explains redirects, retries and errors.
security:
  - token: []
paths:
  /healthz:
    get:
      summary: Answers while the process runs
      security: []
      responses:
        "200":
          description: The node's name and version
          content:
            application/json:
              schema:
                type: object
                properties: {name: {type: string}, version: {type: string}}
  /metrics:
    get:
      summary: This node's figures, for Prometheus
      security: []
      responses:
        "200":
          description: The text format
          content: {text/plain: {schema: {type: string}}}
  /v1/leader:
    get:
      summary: Tells the serving leader from the other nodes, which answer 503
      security: []
      responses:
        "200":
          description: The leader's name and NFS address
          content:
            application/json:
              schema:
                type: object
                properties: {name: {type: string}, nfs: {type: string}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/status:
    get:
      summary: The cluster as this node sees it, even without a leader
      responses:
        "200":
          description: The status
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/diagnosis:
    get:
      summary: What only this node knows, for `pontoon doctor`. Its fields may change
      parameters:
        - {name: metrics, in: query, schema: {type: boolean}, description: Adds the text of /metrics}
      responses:
        "200":
          description: Its clock and disk, and on the leader troubled clients and slow data servers
          content: {application/json: {schema: {type: object}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/overview:
    get:
      summary: What the web page shows, from this node's own store. Its fields may change
      parameters:
        - {name: volume, in: query, schema: {type: string}, description: Whose snapshots to list}
        - {name: volumes_from, in: query, schema: {type: string}}
        - {name: snapshots_from, in: query, schema: {type: string}}
      responses:
        "200":
          description: Counters, leader changes, and a page each of volumes and snapshots
          content: {application/json: {schema: {type: object}}}
        default: {$ref: "#/components/responses/Problem"}
  /:
    get:
      summary: The web page
      security: []
      responses:
        "200":
          description: The page, which asks for a token
          content: {text/html: {schema: {type: string}}}
  /ui/{file}:
    get:
      summary: The web page's script and style
      security: []
      parameters:
        - {name: file, in: path, required: true, schema: {type: string}}
      responses:
        "200": {description: The file}
        default: {$ref: "#/components/responses/Problem"}
  /v1/volumes:
    get:
      summary: List the volumes, oldest first
      responses:
        "200":
          description: The volumes
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Volume"}}
        default: {$ref: "#/components/responses/Problem"}
    post:
      summary: Create a volume
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf: [{$ref: "#/components/schemas/VolumeSettings"}]
              required: [name]
              properties: {name: {type: string, maxLength: 63}}
      responses:
        "201": {$ref: "#/components/responses/Volume"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/volumes/{name}:
    parameters: [{name: name, in: path, required: true, schema: {type: string}}]
    get:
      summary: Show a volume
      responses:
        "200": {$ref: "#/components/responses/Volume"}
        default: {$ref: "#/components/responses/Problem"}
    patch:
      summary: Change the settings that are given
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/VolumeSettings"}}}
      responses:
        "200": {$ref: "#/components/responses/Volume"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      summary: Delete a volume
      parameters:
        - {name: recursive, in: query, schema: {type: boolean}, description: With its snapshots}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      responses:
        "200": {$ref: "#/components/responses/Name"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/volumes/{name}/rename:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      summary: Rename a volume
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name]
              properties:
                name: {type: string, maxLength: 63}
      responses:
        "200": {$ref: "#/components/responses/Volume"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/volumes/{name}/split:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      summary: Start to make a clone independent; it is done when `origin` is null
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      responses:
        "200": {$ref: "#/components/responses/Volume"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/volumes/{name}/snapshots:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      summary: List the snapshots, oldest first
      parameters: [{$ref: "#/components/parameters/From"}]
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Snapshot"}}
                  next: {type: string, description: Absent on the last page}
        default: {$ref: "#/components/responses/Problem"}
    post:
      summary: Take a snapshot
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name]
              properties:
                name: {type: string, maxLength: 63}
      responses:
        "201": {$ref: "#/components/responses/Snapshot"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/volumes/{name}/snapshots/{snapshot}:
    parameters:
      - {$ref: "#/components/parameters/Name"}
      - {$ref: "#/components/parameters/Snapshot"}
    get:
      summary: Show a snapshot
      responses:
        "200": {$ref: "#/components/responses/Snapshot"}
        default: {$ref: "#/components/responses/Problem"}
    patch:
      summary: Hold or release it
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [held]
              properties:
                held: {type: boolean}
      responses:
        "200": {$ref: "#/components/responses/Snapshot"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      summary: Delete it
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      responses:
        "200": {$ref: "#/components/responses/Name"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/volumes/{name}/snapshots/{snapshot}/rollback:
    parameters:
      - {$ref: "#/components/parameters/Name"}
      - {$ref: "#/components/parameters/Snapshot"}
    post:
      summary: Roll the volume back, and give the snapshot that was first taken of it
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                force: {type: boolean, description: Although files are open for writing}
      responses:
        "200": {$ref: "#/components/responses/Snapshot"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/volumes/{name}/snapshots/{snapshot}/restore:
    parameters:
      - {$ref: "#/components/parameters/Name"}
      - {$ref: "#/components/parameters/Snapshot"}
    post:
      summary: Restore a file or tree
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [path]
              properties:
                path: {type: string, description: "/VOLUME/dir/file, or /dir/file"}
                to: {type: string, description: "Default: the same path, with missing parents"}
                replace: {type: boolean, description: "Otherwise 409, if the path exists"}
      responses:
        "200": {$ref: "#/components/responses/Path"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/volumes/{name}/snapshots/{snapshot}/clone:
    parameters:
      - {$ref: "#/components/parameters/Name"}
      - {$ref: "#/components/parameters/Snapshot"}
    post:
      summary: Make a writable volume of it
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name]
              properties:
                name: {type: string, maxLength: 63}
      responses:
        "201": {$ref: "#/components/responses/Volume"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/volumes/{name}/schedules:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      summary: List the schedules
      responses:
        "200":
          description: All of them
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Schedule"}}
        default: {$ref: "#/components/responses/Problem"}
    post:
      summary: Add a schedule
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name, every_ms, keep]
              properties:
                name: {type: string, maxLength: 40}
                every_ms: {type: integer, minimum: 1000}
                keep: {type: integer, minimum: 1, maximum: 10000}
      responses:
        "201": {$ref: "#/components/responses/Schedule"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/volumes/{name}/schedules/{schedule}:
    parameters:
      - {$ref: "#/components/parameters/Name"}
      - {$ref: "#/components/parameters/Schedule"}
    delete:
      summary: Remove a schedule, and keep its snapshots
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      responses:
        "200": {$ref: "#/components/responses/Name"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/replications:
    get:
      summary: List the volumes that are a source, a replica or promoted
      parameters: [{name: from, in: query, schema: {type: string}}]
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Replication"}}
                  next: {type: string}
        default: {$ref: "#/components/responses/Problem"}
  /v1/volumes/{name}/replication:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      summary: Show the volume's part in replication
      responses:
        "200": {$ref: "#/components/responses/Replication"}
        default: {$ref: "#/components/responses/Problem"}
    post:
      summary: Make it a source, or change a source's settings, once the other site has agreed
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Pairing", required: [endpoints, token]}
      responses:
        "200": {$ref: "#/components/responses/Replication"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      summary: End the replication of a source or a promoted volume, and keep its snapshots
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      responses:
        "200": {$ref: "#/components/responses/Replication"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/volumes/{name}/replication/sync:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      summary: Start a round now
      description: What was synced before has arrived once `serial` is above `awaited_serial`.
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      responses:
        "200": {$ref: "#/components/responses/Replication"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/volumes/{name}/replication/pause:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      summary: Stop sending
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      responses:
        "200": {$ref: "#/components/responses/Replication"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/volumes/{name}/replication/resume:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      summary: Go on sending
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                discard: {type: boolean, description: Makes a promoted replica a replica again}
      responses:
        "200": {$ref: "#/components/responses/Replication"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/volumes/{name}/replication/promote:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      summary: Make a replica writable, as the snapshot that it shows
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      responses:
        "200": {$ref: "#/components/responses/Replication"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/volumes/{name}/replication/reverse:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      summary: Make a promoted volume the source, and its former source the replica
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Pairing"
              properties:
                discard: {type: boolean, description: Sets aside what the other site has changed}
      responses:
        "200": {$ref: "#/components/responses/Replication"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/replicas/{name}:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      summary: Take a message from the source at another site
      description: For the roles replica and admin. mds/ops/replication_stream.h has the format.
      requestBody:
        required: true
        content: {application/octet-stream: {}}
      responses:
        "200":
          description: Where the replica stands
          content: {application/octet-stream: {}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/volumes/{name}/exports:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      summary: List the export rules
      responses:
        "200":
          description: All of them
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Export"}}
        default: {$ref: "#/components/responses/Problem"}
    post:
      summary: Add a rule, in place of any for the same network
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Export"}}}
      responses:
        "201":
          description: The rule
          content: {application/json: {schema: {$ref: "#/components/schemas/Export"}}}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      summary: Remove the rule for a network
      parameters:
        - {$ref: "#/components/parameters/IdempotencyKey"}
        - {name: network, in: query, required: true, schema: {type: string}}
      responses:
        "200": {$ref: "#/components/responses/Name"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/volumes/{name}/diff:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      summary: List what differs between two states, in no order
      parameters:
        - {name: old, in: query, required: true, schema: {type: string}, description: A snapshot}
        - {name: new, in: query, schema: {type: string}, description: "Default: the live volume"}
        - {$ref: "#/components/parameters/From"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Change"}}
                  next: {type: string, description: Absent on the last page}
        default: {$ref: "#/components/responses/Problem"}
  /v1/versions:
    get:
      summary: List a file's distinct states, newest first, all in one page
      parameters:
        - {name: path, in: query, required: true, schema: {type: string}, example: /data/file}
        - name: deleted
          in: query
          schema: {type: boolean}
          description: For a directory, list the names that are gone and have kept versions
        - {$ref: "#/components/parameters/From"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Version"}}
                  next: {type: string, description: Absent on the last page}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      summary: Drop the kept versions at or beneath a path; `purged` counts them
      parameters:
        - {name: path, in: query, required: true, schema: {type: string}, example: /data/file}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      responses:
        "200": {$ref: "#/components/responses/Path"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/versions/restore:
    post:
      summary: Restore a state of a file; `name` in the response says which
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [path]
              properties:
                path: {type: string}
                name: {type: string, description: "Default: the newest that is not the present"}
                to: {type: string, description: "Default: the same path, with missing parents"}
                replace: {type: boolean, description: "Otherwise 409, if the path exists"}
      responses:
        "200": {$ref: "#/components/responses/Path"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/clone:
    post:
      summary: Clone a file, or a directory under .snapshot, to a path that is free
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [from, to]
              properties:
                from: {type: string}
                to: {type: string}
      responses:
        "201": {$ref: "#/components/responses/Path"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/tokens:
    get:
      summary: List the tokens, without their secrets
      parameters: [{$ref: "#/components/parameters/From"}]
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Token"}}
                  next: {type: string, description: Absent on the last page}
        default: {$ref: "#/components/responses/Problem"}
    post:
      summary: Make a token from `name`, `role` and `volumes`
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Token"}}}
      responses:
        "201":
          description: The token, with its secret
          content: {application/json: {schema: {$ref: "#/components/schemas/Token"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/tokens/{name}:
    delete:
      summary: Revoke a token
      parameters:
        - {$ref: "#/components/parameters/Name"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      responses:
        "200": {$ref: "#/components/responses/Name"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/audit:
    get:
      summary: List administrative changes, oldest first; `from` may also be an id
      parameters:
        - {$ref: "#/components/parameters/From"}
        - {name: last, in: query, schema: {type: integer}, description: Start this far from the end}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/AuditEntry"}}
                  next: {type: string, description: Absent on the last page}
        default: {$ref: "#/components/responses/Problem"}
  /v1/certificate:
    get:
      summary: Show this node's certificate
      responses:
        "200":
          description: Only `name` and `tls` if TLS is off
          content:
            application/json:
              schema:
                type: object
                properties:
                  name: {type: string}
                  tls: {enum: [required, optional, "off"]}
                  serial: {type: string}
                  expires_ms: {type: integer}
                  authority:
                    type: object
                    properties: {serial: {type: string}, expires_ms: {type: integer}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/certificate/renew:
    post:
      summary: Have every member read the authority again, and renew its certificate
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      responses:
        "200":
          description: The order has committed. Each member follows it within a second
          content: {application/json: {schema: {type: object}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/engines:
    get:
      summary: List the leader's engines
      responses:
        "200":
          description: The engines
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  properties:
                    name: {type: string, description: The scheme of its URLs}
                    description: {type: string}
                    plugin: {type: [string, "null"], description: "Its path, or null if built in"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/data-servers:
    get:
      summary: List the data servers
      responses:
        "200":
          description: The data servers
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/DataServer"}}
        default: {$ref: "#/components/responses/Problem"}
    post:
      summary: Try a data server, and add it
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/NewDataServer"}}}
      responses:
        "201":
          description: The data server
          content: {application/json: {schema: {$ref: "#/components/schemas/DataServer"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/data-servers/{name}:
    parameters: [{name: name, in: path, required: true, schema: {type: string}}]
    get:
      summary: Show a data server
      responses:
        "200":
          description: The data server
          content: {application/json: {schema: {$ref: "#/components/schemas/DataServer"}}}
        default: {$ref: "#/components/responses/Problem"}
    patch:
      summary: Change a data server's labels, addresses, clients, duty or credentials
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                labels:
                  type: object
                  description: Added to those that it has; null removes one
                  additionalProperties: {type: [string, "null"]}
                advertise: {$ref: "#/components/schemas/Advertised"}
                local_to: {type: array, maxItems: 8, items: {type: string}}
                duty: {enum: [active, maintenance, draining]}
                credentials: {$ref: "#/components/schemas/StoreCredentials"}
                ca: {$ref: "#/components/schemas/StoreAuthorities"}
      responses:
        "200":
          description: The data server
          content: {application/json: {schema: {$ref: "#/components/schemas/DataServer"}}}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      summary: Remove a data server that holds no data, or give up one that is down
      parameters:
        - {$ref: "#/components/parameters/IdempotencyKey"}
        - {name: lost, in: query, schema: {type: boolean}, description: It cannot be undone}
      responses:
        "200":
          description: It is removed
          content:
            application/json:
              schema:
                type: object
                properties:
                  name: {type: string}
                  swept: {type: boolean, description: Its marker and empty files are known to be gone}
        default: {$ref: "#/components/responses/Problem"}
  /v1/data-servers/{name}/accept-empty:
    parameters: [{name: name, in: path, required: true, schema: {type: string}}]
    post:
      summary: Give up what a data server held, and use it again
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        content: {application/json: {schema: {type: object, properties: {take_over: {type: boolean}}}}}
      responses:
        "200":
          description: It has a new marker
          content: {application/json: {schema: {type: object, properties: {name: {type: string}}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/data-servers/{name}/dependents:
    parameters: [{name: name, in: path, required: true, schema: {type: string}}]
    get:
      summary: Count the segments that could not be read without a data server
      parameters:
        - {name: with, in: query, schema: {type: string}, description: "Others that stop too, parted by commas"}
        - {name: lost, in: query, schema: {type: boolean}, description: "Those with no other current copy on a server that is up, and their paths as items"}
        - {$ref: "#/components/parameters/From"}
      responses:
        "200":
          description: The tally `dependent`
          content: {application/json: {schema: {$ref: "#/components/schemas/TallyPage"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/protection:
    parameters:
      - {name: path, in: query, schema: {type: string}}
      - {name: server, in: query, schema: {type: string}}
      - {$ref: "#/components/parameters/From"}
    get:
      summary: Count the protected segments of a tree, of a data server, or of all
      responses:
        "200":
          description: The tallies `done`, `left` and `failed`, and of the first, `on_source`
          content: {application/json: {schema: {$ref: "#/components/schemas/TallyPage"}}}
        default: {$ref: "#/components/responses/Problem"}
    post:
      summary: The same, and start copying those that are left, even if they have writers
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      responses:
        "200":
          description: The tallies `done`, `left` and `failed`, and of the first, `on_source`
          content: {application/json: {schema: {$ref: "#/components/schemas/TallyPage"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/prefetch:
    post:
      summary: Start caching a tree on servers with a label. Repeat it until none is left
      parameters:
        - {$ref: "#/components/parameters/IdempotencyKey"}
        - {$ref: "#/components/parameters/From"}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [path, "on"]
              properties: {path: {type: string}, "on": {type: string, example: host=gpu7}}
      responses:
        "200":
          description: The tallies `done`, `left`, `skipped` and `failed`
          content: {application/json: {schema: {$ref: "#/components/schemas/TallyPage"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/scrub:
    get:
      summary: Show the last scrub
      responses:
        "200":
          description: The scrub
          content: {application/json: {schema: {$ref: "#/components/schemas/Scrub"}}}
        default: {$ref: "#/components/responses/Problem"}
    post:
      summary: Start a scrub
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        content: {application/json: {schema: {type: object, properties: {repair: {type: boolean}}}}}
      responses:
        "200":
          description: The scrub
          content: {application/json: {schema: {$ref: "#/components/schemas/Scrub"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/imports:
    get:
      summary: List the last import to each directory
      responses:
        "200":
          description: The imports
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Import"}}}}
        default: {$ref: "#/components/responses/Problem"}
    post:
      summary: Start an import, or get the same one if it is running
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [source, path]
              properties:
                source: {type: string, example: "nfs://filer/vol/datasets"}
                path: {type: string, example: /data/datasets}
                server: {type: string, description: The source's name among the data servers}
      responses:
        "201":
          description: The import
          content: {application/json: {schema: {$ref: "#/components/schemas/Import"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/imports/{id}:
    get:
      summary: Show an import
      parameters:
        - {name: id, in: path, required: true, schema: {type: integer}}
      responses:
        "200":
          description: The import
          content: {application/json: {schema: {$ref: "#/components/schemas/Import"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/imports/{id}/notes:
    get:
      summary: A page of its problems and then its changes, as `items` and `next`
      parameters:
        - {name: id, in: path, required: true, schema: {type: integer}}
        - {$ref: "#/components/parameters/From"}
      responses:
        "200": {description: "Each has `kind` (problem, changed, removed or kept), `path` and `reason`"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/imports/{id}/cancel:
    post:
      summary: Stop an import. What it has taken in stays
      parameters:
        - {name: id, in: path, required: true, schema: {type: integer}}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      responses:
        "200":
          description: The import, which is running until it has cleared up
          content: {application/json: {schema: {$ref: "#/components/schemas/Import"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/objectives:
    get:
      summary: A path's objective; without a path, a page of all, as `items` and `next`
      parameters:
        - {name: path, in: query, schema: {type: string}}
        - {$ref: "#/components/parameters/From"}
      responses:
        "200":
          description: The objective
          content: {application/json: {schema: {$ref: "#/components/schemas/ObjectiveHolder"}}}
        default: {$ref: "#/components/responses/Problem"}
    put:
      summary: Merge fields into a path's own objective
      parameters:
        - {$ref: "#/components/parameters/IdempotencyKey"}
        - {$ref: "#/components/parameters/From"}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [path]
              description: In spread, on and after, "none" asks for nothing
              properties:
                path: {type: string}
                copies: {type: integer, minimum: 1, maximum: 4}
                spread: {type: string, example: rack}
                "on": {type: string, example: tier=flash}
                write: {enum: [local, shared]}
                after: {type: string, example: "7d:tier=disk"}
                snapshots: {type: string, example: tier=cold}
                dry_run:
                  type: boolean
                  description: Changes nothing, and adds a TallyPage of all, to_change and unmet
      responses:
        "200":
          description: The objective
          content: {application/json: {schema: {$ref: "#/components/schemas/ObjectiveHolder"}}}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      summary: Remove a path's own objective
      parameters:
        - {$ref: "#/components/parameters/IdempotencyKey"}
        - {name: path, in: query, required: true, schema: {type: string}}
      responses:
        "200":
          description: What is now in force
          content: {application/json: {schema: {$ref: "#/components/schemas/ObjectiveHolder"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/config:
    get:
      summary: List the cluster's settings
      responses:
        "200":
          description: The settings
          content: {application/json: {schema: {$ref: "#/components/schemas/Settings"}}}
        default: {$ref: "#/components/responses/Problem"}
    patch:
      summary: Change settings
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: {type: [string, integer]}
              example: {repair_delay: 10m}
      responses:
        "200":
          description: The settings
          content: {application/json: {schema: {$ref: "#/components/schemas/Settings"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/explain:
    get:
      summary: A page of a file's segments
      parameters:
        - {name: path, in: query, required: true, schema: {type: string}, example: /data/file}
        - {name: offset, in: query, schema: {type: integer}, description: The last next_offset}
      responses:
        "200":
          description: The page
          content: {application/json: {schema: {$ref: "#/components/schemas/Explanation"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/clients:
    get:
      summary: List the NFS clients
      parameters:
        - {$ref: "#/components/parameters/From"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Client"}}
                  next: {type: string, description: Absent on the last page}
        default: {$ref: "#/components/responses/Problem"}
  /v1/clients/{name}:
    parameters: [{name: name, in: path, required: true, schema: {type: string}}]
    get:
      summary: Show a client, with counts of what it holds
      responses:
        "200":
          description: The client
          content: {application/json: {schema: {$ref: "#/components/schemas/Client"}}}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      summary: Evict a client, as if its lease had run out
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      responses:
        "200":
          description: The client
          content: {application/json: {schema: {$ref: "#/components/schemas/Client"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/locks:
    get:
      summary: List byte-range locks
      parameters:
        - {$ref: "#/components/parameters/From"}
        - {name: path, in: query, schema: {type: string}, description: A file or a directory}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Lock"}}
                  next: {type: string, description: Absent on the last page}
        default: {$ref: "#/components/responses/Problem"}
  /v1/lock-waits:
    get:
      summary: List the locks that clients wait for
      parameters:
        - {$ref: "#/components/parameters/From"}
        - {name: path, in: query, schema: {type: string}, description: A file or a directory}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Lock"}}
                  next: {type: string, description: Absent on the last page}
        default: {$ref: "#/components/responses/Problem"}
  /v1/ops:
    get:
      summary: The 256 oldest NFS requests that have not been answered
      parameters:
        - {name: older_ms, in: query, schema: {type: integer}}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Op"}}
                  total: {type: integer, description: With those left out}
        default: {$ref: "#/components/responses/Problem"}
  /v1/jobs:
    get:
      summary: List unfinished jobs
      parameters:
        - {$ref: "#/components/parameters/From"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Job"}}
                  next: {type: string, description: Absent on the last page}
        default: {$ref: "#/components/responses/Problem"}
  /v1/events:
    get:
      summary: List events, oldest first; `from` may also be an id
      parameters:
        - {$ref: "#/components/parameters/From"}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema:
                type: object
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Event"}}
                  next: {type: string, description: Absent on the last page}
        default: {$ref: "#/components/responses/Problem"}
  /v1/backups:
    get:
      summary: A page of the backups that are held, newest first, as `items` and `next`
      parameters: [{$ref: "#/components/parameters/From"}]
      responses:
        "200": {description: "Each has `name`, `file`, `created_ms` and `held_until_ms`"}
        default: {$ref: "#/components/responses/Problem"}
    post:
      summary: Cut a backup of the metadata. Its parts must then be fetched from the same leader
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                hold_ms: {type: integer, description: 7 days if absent; 0 holds nothing}
                file: {type: string, maxLength: 255, description: Only shown in the list}
      responses:
        "201": {description: "The backup, as in the list"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/backups/{name}:
    delete:
      summary: End a backup's hold
      parameters:
        - {name: name, in: path, required: true, schema: {type: string}}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      responses:
        "200": {description: Its `name`}
        default: {$ref: "#/components/responses/Problem"}
  /v1/backups/{name}/parts/{number}:
    get:
      summary: The next piece of the backup's file, or the latest again. 404 after a failover
      parameters:
        - {name: name, in: path, required: true, schema: {type: string}}
        - {name: number, in: path, required: true, schema: {type: integer, minimum: 0}}
      responses:
        "200":
          description: The part
          content:
            application/json:
              schema:
                type: object
                properties:
                  data: {type: string, description: In base64}
                  last: {type: boolean}
        default: {$ref: "#/components/responses/Problem"}
  /v1/leftovers/purge:
    post:
      summary: Remove the data files that a restore or a recovery has left unused
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        content: {application/json: {schema: {type: object, properties: {dry_run: {type: boolean}}}}}
      responses:
        "200": {description: "Their number as `files`, their `bytes`, and whether they were `removed`"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/upgrade:
    get:
      summary: Show the members' versions and the cluster's format
      responses:
        "200":
          description: The upgrade
          content:
            application/json:
              schema:
                type: object
                properties:
                  state: {enum: [under way, ready, finalized]}
                  format: {type: integer}
                  newest_format: {type: integer, description: That the leader knows}
                  obstacle: {description: Why it cannot be finalized yet; or null}
                  members: {type: array, items: {$ref: "#/components/schemas/Member"}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/upgrade/finalize:
    post:
      summary: Move to the newest format, after which no member can go back
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      responses:
        "200": {description: "The upgrade, as from GET /v1/upgrade"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/fsck:
    post:
      summary: Start a scan of the store and the data servers, unless one is under way
      responses:
        "200":
          description: The scan. A failover ends it
          content:
            application/json:
              schema:
                type: object
                properties:
                  id: {type: integer, description: Rises from scan to scan}
                  started: {type: boolean, description: False if it was under way}
        default: {$ref: "#/components/responses/Problem"}
    get:
      summary: Show the last scan that this leader ran; 404 if none, or if a failover ended it
      responses:
        "200":
          description: Its progress and findings
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Scan"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/drills:
    post:
      summary: Begin a drill. 409 while another holds its lease; 422 without allow_drills
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [kind]
              properties:
                kind: {type: string, enum: [transfer, kill, pause, partition, data-server]}
                parent:
                  type: string
                  description: A directory in which the caller makes its scratch, in place of a volume
                copies: {type: integer, description: "Of the scratch volume, as are the next four"}
                uid: {type: integer}
                gid: {type: integer}
                mode: {type: string}
                allow: {type: array, items: {type: string}, description: "Networks, from any port"}
      responses:
        "201":
          description: The drill
          content:
            application/json:
              schema:
                type: object
                properties:
                  name: {type: string}
                  path: {type: string, description: Of the scratch volume or directory}
                  leftover: {type: string, description: An abandoned drill's directory to remove}
                  data_dir: {type: string, description: "The leader's, which shows a local cluster"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/drills/{name}:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      summary: Show the drill, and renew its lease
      responses:
        "200":
          description: The drill, and the cluster as the leader sees it
          content:
            application/json:
              schema:
                type: object
                properties:
                  name: {type: string}
                  kind: {type: string}
                  rounds: {type: integer}
                  leader: {type: string}
                  term: {type: integer}
                  missing: {type: array, items: {type: string}, description: Members away or behind}
        default: {$ref: "#/components/responses/Problem"}
  /v1/drills/{name}/rounds:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      summary: Inject one fault. 409 if it would cost the quorum or a last copy
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                target: {type: string, description: "The data server, or the expected leader"}
                duration_ms: {type: integer, minimum: 100, maximum: 60000}
      responses:
        "200":
          description: The fault, which strikes 50 ms later if this node still leads
          content:
            application/json:
              schema:
                type: object
                properties:
                  round: {type: integer}
                  fault: {type: string, enum: [transfer, kill, pause, partition, cut-off]}
                  target: {type: string}
                  duration_ms:
                    type: integer
                    description: For a killed data server, the time within which its death shows
                  leader: {type: string}
                  term: {type: integer}
        default: {$ref: "#/components/responses/Problem"}
  /v1/drills/{name}/end:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      summary: Record the verdict as an event, and remove the scratch volume
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [summary]
              properties:
                passed: {type: boolean}
                summary: {type: string, maxLength: 399}
      responses:
        "200": {$ref: "#/components/responses/Name"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/members:
    get:
      summary: List the metadata servers
      responses:
        "200":
          description: The members
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Member"}}
        default: {$ref: "#/components/responses/Problem"}
    post:
      summary: Add a learner, which votes once it has caught up
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name, peer, api]
              properties:
                name: {type: string, pattern: "^[a-z0-9._-]{1,63}$"}
                peer: {type: string, example: "10.0.0.4:2060"}
                api: {type: string, example: "10.0.0.4:2050"}
                replaces: {type: integer, description: The id of a member to remove first, if present}
      responses:
        "201":
          description: The member
          content: {application/json: {schema: {$ref: "#/components/schemas/Member"}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/members/{name}:
    parameters: [{name: name, in: path, required: true, schema: {type: string}}]
    get:
      summary: Show a member, and whether the cluster would go on without it
      responses:
        "200":
          description: The member
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Member"}]
                properties:
                  ok_to_stop: {type: boolean}
                  voters_left: {type: integer}
                  voters_needed: {type: integer}
                  voters_missing:
                    {type: array, items: {type: string}, description: Unreachable or far behind}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      summary: Remove a member other than the leader
      parameters:
        - {$ref: "#/components/parameters/IdempotencyKey"}
        - {name: id, in: query, schema: {type: integer}, description: Succeeds if that id is gone}
      responses:
        "200":
          description: Its name
          content: {application/json: {schema: {type: object, properties: {name: {type: string}}}}}
        default: {$ref: "#/components/responses/Problem"}
  /v1/members/{name}/config:
    get:
      summary: The mds.conf with which a member joins, secrets included
      parameters:
        - {name: name, in: path, required: true, schema: {type: string}}
        - {name: data_dir, in: query, schema: {type: string}, description: "Default: the leader's"}
      responses:
        "200":
          description: The files' text
          content:
            application/json:
              schema:
                type: object
                properties:
                  config: {type: string}
                  has_secrets: {type: boolean, description: False over a network without TLS}
                  ca: {type: string, description: If the cluster has TLS}
                  ca_key: {type: string, description: "Likewise, and with `has_secrets`"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/leader/transfer:
    post:
      summary: Hand leadership to one member, or away from one
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              minProperties: 1
              maxProperties: 1
              properties: {to: {type: string}, from: {type: string}}
      responses:
        "200":
          description: The leader's name
          content: {application/json: {schema: {type: object, properties: {leader: {type: string}}}}}
        default: {$ref: "#/components/responses/Problem"}
components:
  securitySchemes:
    token: {type: http, scheme: bearer}
  parameters:
    Name: {name: name, in: path, required: true, schema: {type: string}}
    Snapshot: {name: snapshot, in: path, required: true, schema: {type: string}}
    Schedule: {name: schedule, in: path, required: true, schema: {type: string}}
    From: {name: from, in: query, schema: {type: string}, description: The `next` of the last page}
    IdempotencyKey:
      {name: Idempotency-Key, in: header, schema: {type: string, minLength: 1, maxLength: 128}}
  responses:
    Replication:
      description: The volume's part in replication
      content: {application/json: {schema: {$ref: "#/components/schemas/Replication"}}}
    Volume:
      description: The volume
      content: {application/json: {schema: {$ref: "#/components/schemas/Volume"}}}
    Snapshot:
      description: The snapshot
      content: {application/json: {schema: {$ref: "#/components/schemas/Snapshot"}}}
    Schedule:
      description: The schedule
      content: {application/json: {schema: {$ref: "#/components/schemas/Schedule"}}}
    Name:
      description: The name of what is gone
      content: {application/json: {schema: {type: object, properties: {name: {type: string}}}}}
    Path:
      description: The path that was acted on
      content: {application/json: {schema: {type: object, properties: {path: {type: string}}}}}
    Problem:
      description: An error, or a follower's redirect (307)
      content:
        application/problem+json:
          schema:
            type: object
            properties:
              type: {type: string}
              title: {type: string}
              status: {type: integer}
              detail: {type: string}
              cause: {type: string, description: 'The kind of error, such as "already exists"'}
              progress: {type: integer, description: "With 503: the request is under way"}
  schemas:
    Pairing:
      type: object
      properties:
        endpoints: {type: array, maxItems: 16, items: {type: string}, description: The other site's API}
        token: {type: string, writeOnly: true}
        ca: {type: string, description: "In PEM. Without it, the system's authorities count"}
        volume: {type: string, description: Its name at the other site; at first the same}
        every_ms: {type: integer, minimum: 1000, description: Needed at first}
        keep: {type: integer, minimum: 1, maximum: 1000, default: 3}
    Round:
      type: object
      properties:
        bytes: {type: integer, description: Of file data}
        segments: {type: integer}
    Replication:
      type: object
      properties:
        name: {type: string}
        role: {enum: [source, replica, promoted]}
        state: {enum: [idle, sending, receiving, retrying, refused, paused, stopped]}
        every_ms: {type: integer}
        keep: {type: integer}
        snapshot: {type: [string, "null"], description: The newest that both sites are known to have}
        serial: {type: integer, description: Rises with that snapshot}
        awaited_serial: {type: integer, description: Only from a sync}
        time_ms: {type: [integer, "null"], description: When the source took it}
        lag_ms: {type: [integer, "null"]}
        late: {type: boolean}
        problem: {type: [string, "null"]}
        to:
          type: [object, "null"]
          properties:
            volume: {type: string}
            endpoints: {type: array, items: {type: string}}
        messages: {type: integer, description: "Delivered. This and the rest only at the source"}
        this_round: {$ref: "#/components/schemas/Round"}
        last_round: {$ref: "#/components/schemas/Round"}
        last_round_ms: {type: integer}
    Client:
      type: object
      properties:
        name: {type: string, description: Its id}
        host: {type: string}
        address: {type: string}
        owner: {type: string}
        kernel: {type: string}
        state: {enum: [active, unconfirmed, leaving]}
        lease_age_ms: {type: integer}
        lease_ms: {type: integer}
        back_channel: {enum: [up, down, none]}
        data_server_errors: {type: integer, description: Since this leader began}
        bytes_read: {type: integer, description: Through this leader}
        bytes_written: {type: integer, description: Through this leader}
        opens: {type: integer, description: Only when one client is shown}
        locks: {type: integer, description: Likewise}
        layouts: {type: integer, description: Likewise}
    Holder:
      type: object
      properties: {client: {type: integer}, host: {type: string}}
    Lock:
      allOf: [{$ref: "#/components/schemas/Holder"}]
      properties:
        path: {type: string}
        mode: {enum: [read, write]}
        offset: {type: integer}
        length: {type: [integer, "null"], description: Null runs to the end}
        holder: {type: integer, description: Equal for the locks of one owner on one file}
        blocked_by: {$ref: "#/components/schemas/Holder", description: Only in a wait}
    Op:
      allOf: [{$ref: "#/components/schemas/Holder"}]
      properties:
        address: {type: string}
        operation: {type: string}
        path: {type: string}
        age_ms: {type: integer}
        waits_for: {enum: [commit, data-server, earlier-request, pool, recall, snapshot, upkeep]}
        data_server: {type: string}
        recalled_from: {$ref: "#/components/schemas/Holder"}
    Job:
      type: object
      properties:
        name: {type: string, description: Its kind}
        subject: {type: string}
        failures: {type: integer}
        running: {type: boolean}
        next_attempt_ms: {type: integer, description: From now; 0 if it is due}
    Scan:
      type: object
      properties:
        id: {type: integer}
        state: {type: string, enum: [running, clean, damaged, incomplete]}
        stage: {type: string}
        complete: {type: boolean, description: It has ended with nothing unchecked}
        rows: {type: integer}
        views: {type: integer, description: Volumes and snapshots}
        data_files: {type: integer}
        damage: {type: integer}
        unchecked: {type: integer}
        warnings: {type: integer}
        findings:
          type: array
          description: Up to 100 of each severity
          items:
            type: object
            properties:
              severity: {type: string, enum: [damage, unchecked, warning]}
              subject: {type: string, description: "A path, or such as `data server ds1`"}
              problem: {type: string}
    Token:
      type: object
      required: [name, role]
      properties:
        name: {type: string}
        role: {enum: [admin, operator, reader, replica]}
        volumes: {type: array, maxItems: 16, items: {type: string}, description: Globs; none for all}
        id: {type: integer, readOnly: true}
        created_ms: {type: integer, readOnly: true}
        token: {type: string, readOnly: true, description: Only when it is made}
    AuditEntry:
      type: object
      properties:
        id: {type: integer, description: Rises by one}
        time_ms: {type: integer, description: "Since 1970, by the leader's clock"}
        token: {type: string, description: Its name}
        role: {enum: [admin, operator, replica]}
        address: {type: string}
        request: {type: string, description: "The method, path, body and query"}
        outcome: {enum: [done, begun, failed]}
    Event:
      type: object
      properties:
        id: {type: integer, description: "Rises, with gaps"}
        time_ms: {type: integer, description: "Since 1970, by the leader's clock"}
        kind: {type: string}
        text: {type: string}
    VolumeSettings:
      type: object
      dependentRequired: {uid: [gid], gid: [uid]}
      properties:
        segment_size: {type: integer, description: In bytes}
        copies: {type: integer, description: "Of each new segment: 1 to 4"}
        uid: {type: integer}
        gid: {type: integer}
        mode: {type: string, pattern: "^[0-7]+$"}
        allow: {type: array, maxItems: 64, items: {type: string, description: A CIDR}}
        keep_versions: {type: integer, maximum: 1000, description: Of each name}
        keep_versions_ms: {type: integer, description: 0 for no limit}
        quota_bytes: {type: integer, description: 0 for no limit}
        quota_files: {type: integer, description: 0 for no limit}
    Volume:
      allOf: [{$ref: "#/components/schemas/VolumeSettings"}]
      properties:
        name: {type: string}
        open_networks: {type: array, items: {type: string}, description: From mds.conf}
        origin: {type: [string, "null"], description: "The VOLUME@NAME that it depends on"}
        splitting: {type: boolean}
        used_bytes: {type: [integer, "null"], description: Counted only under a quota}
        used_files: {type: [integer, "null"], description: Likewise}
        counting: {type: boolean, description: Those two are not complete yet}
        snapshots: {type: integer}
        exports: {type: array, items: {$ref: "#/components/schemas/Export"}}
        schedules: {type: array, items: {$ref: "#/components/schemas/Schedule"}}
    Export:
      type: object
      required: [network]
      properties:
        network: {type: string, description: A CIDR}
        read_only: {type: boolean}
        no_root_squash: {type: boolean}
        insecure: {type: boolean, description: Ports from 1024 on are accepted too}
        name: {type: string, readOnly: true, description: The network}
        volume: {type: string, readOnly: true}
    Snapshot:
      type: object
      properties:
        name: {type: string}
        volume: {type: string}
        time_ms: {type: integer, description: "Since 1970, by the leader's clock"}
        held: {type: boolean}
        schedule: {type: [string, "null"], description: "That took it, while that exists"}
        frees_bytes: {type: integer, description: "Only in a list: by deleting it, in all copies"}
    Change:
      type: object
      properties:
        change: {enum: [added, removed, modified, renamed]}
        path: {type: string, description: "From the volume's root; the old one only if removed"}
        from: {type: string, description: Only if renamed}
        type: {enum: [file, directory, symlink, special]}
    Version:
      type: object
      properties:
        name: {type: string, description: "present, @SNAPSHOT, a number, or a deleted entry's name"}
        source: {enum: [present, snapshot, rewritten, removed, deleted]}
        type: {enum: [file, directory], description: Only for a deleted entry}
        size: {type: integer}
        time_ms: {type: integer, description: The file's modification time}
        recorded_ms: {type: integer, description: When it was kept or the snapshot was taken}
    Schedule:
      type: object
      properties:
        name: {type: string}
        volume: {type: string}
        every_ms: {type: integer}
        keep: {type: integer}
        last_ms: {type: [integer, "null"], description: When it last took a snapshot}
        failing: {type: boolean, description: Its last attempt failed}
    StoreCredentials:
      type: object
      writeOnly: true
      description: Required to add an object store, and refused for any other server
      required: [access_key_id, secret_access_key]
      properties:
        access_key_id: {type: string, maxLength: 128}
        secret_access_key: {type: string, maxLength: 256}
    StoreAuthorities:
      type: [string, "null"]
      writeOnly: true
      maxLength: 16384
      description: In PEM, trusted for an object store. Empty or null for the system's
    Advertised:
      type: array
      maxItems: 4
      description: Replaces the earlier list
      items: {type: string, examples: ["rdma://10.0.2.1:20049", "tcp://10.0.2.1:2049"]}
    NewDataServer:
      type: object
      required: [name, url]
      properties:
        name: {type: string, maxLength: 63}
        url: {type: string, maxLength: 511}
        labels: {type: object, maxProperties: 16, additionalProperties: {type: string}}
        advertise: {$ref: "#/components/schemas/Advertised"}
        local_to: {type: array, maxItems: 8, items: {type: string}, description: Its Tier 0 clients}
        credentials: {$ref: "#/components/schemas/StoreCredentials"}
        ca: {$ref: "#/components/schemas/StoreAuthorities"}
        take_over: {type: boolean, writeOnly: true, description: Despite another cluster's marker}
    DataServer:
      allOf: [{$ref: "#/components/schemas/NewDataServer"}]
      properties:
        state: {enum: [up, down, draining, maintenance, unknown]}
        duty: {enum: [active, maintenance, draining, lost]}
        source: {type: boolean, description: "It is the source of imports, and is only read"}
        problem: {type: string, description: Only while down}
        empty: {type: boolean, description: "It answers, but lacks its marker"}
        addresses: {type: array, items: {type: string}, description: What clients are told}
        copies: {type: integer}
        used_bytes: {type: integer}
        free_bytes: {type: integer}
        total_bytes: {type: integer}
        stale_copies: {type: integer}
        unverified_copies: {type: integer}
        cached_copies: {type: integer}
        dead_copies: {type: integer, description: That only wait to be removed}
        object_store: {type: boolean, description: It has no addresses and reports no space}
    Settings:
      type: array
      items:
        type: object
        properties:
          name: {type: string}
          value: {type: integer}
          default: {type: integer}
          unit: {enum: [ms, bytes, number]}
          meaning: {type: string}
    Objective:
      type: object
      properties:
        copies: {type: integer}
        spread: {type: [string, "null"]}
        "on": {type: [string, "null"]}
        write: {enum: [local, shared]}
        after_ms: {type: integer}
        after_on: {type: [string, "null"]}
        snapshots: {type: [string, "null"]}
        set_at: {type: [string, "null"], description: The nearest path that sets any field}
    ObjectiveHolder:
      type: object
      properties:
        name: {type: string, description: The path}
        own: {$ref: "#/components/schemas/Objective"}
        in_force: {$ref: "#/components/schemas/Objective"}
        warnings: {type: array, items: {type: string}}
    Import:
      type: object
      properties:
        id: {type: integer}
        name: {type: string, description: Its directory}
        source: {type: string}
        server: {type: [string, "null"], description: The source's name while it is listed}
        state: {enum: [running, done, failed, cancelled]}
        trouble: {type: string, description: "Why it failed, or what it waits for"}
        steps: {type: integer, description: Rises while it gets on}
        started_ms: {type: integer}
        finished_ms: {type: integer}
        files: {type: integer}
        directories: {type: integer}
        bytes: {type: integer}
        added: {type: integer}
        changed: {type: integer}
        removed: {type: integer}
        kept: {type: integer}
        problems: {type: integer}
    Scrub:
      type: object
      properties:
        state: {enum: [never, running, finished]}
        repair: {type: boolean}
        started_ms: {type: integer}
        finished_ms: {type: integer}
        checked: {type: integer}
        checked_bytes: {type: integer}
        damaged: {type: integer}
        skipped: {type: integer}
    TallyPage:
      type: object
      description: Counts of a part of the segments. Add up the pages
      properties:
        tallies:
          type: object
          additionalProperties:
            type: object
            properties:
              segments: {type: integer}
              bytes: {type: integer}
              example: {type: string}
        items: {type: array, items: {type: string}}
        next: {type: string, description: Absent on the last page}
    Explanation:
      type: object
      properties:
        objective: {$ref: "#/components/schemas/Objective"}
        path: {type: string}
        size: {type: integer}
        segment_size: {type: integer}
        next_offset: {type: integer, description: Absent on the last page}
        segments:
          type: array
          items:
            type: object
            properties:
              offset: {type: integer}
              length: {type: integer}
              being_written: {type: boolean}
              shared: {type: boolean, description: "With a snapshot, clone or version"}
              copies:
                type: array
                items:
                  type: object
                  properties:
                    server: {type: string}
                    state: {enum: [ok, unverified, stale]}
                    file: {type: string, description: Its name on that server}
    Member:
      type: object
      properties:
        name: {type: string}
        id: {type: integer}
        role: {enum: [leader, follower, learner, unreachable]}
        voter: {type: boolean}
        applied_index: {type: integer}
        peer: {type: string}
        api: {type: string, description: A URL}
        version: {description: The release that it runs; null without a connection to it}
    Status:
      type: object
      properties:
        cluster: {type: string}
        health: {enum: [ok, degraded, unavailable]}
        reasons: {type: array, items: {type: string}}
        warnings: {type: array, items: {type: string}}
        leader: {type: [string, "null"]}
        tls: {enum: [required, optional, "off"], description: Of the node that answers}
        leader_api: {type: [string, "null"]}
        node: {type: string, description: The node that answered}
        serving: {type: boolean, description: That node leads and serves NFS}
        majority: {type: boolean, description: That node hears from a majority}
        term: {type: integer}
        members: {type: array, items: {$ref: "#/components/schemas/Member"}}
        data_servers: {type: array, items: {$ref: "#/components/schemas/DataServer"}}
        data:
          type: object
          properties:
            stale_copies: {type: integer}
            missing_copies: {type: integer}
            unverified_copies: {type: integer}
            awaiting_copy_off: {type: integer, description: Segments on Tier 0 alone}
            unmet: {type: integer, description: At least so many segments cannot meet their objective}
            to_repair: {type: integer, maximum: 1000, description: Queued segments}
            to_move: {type: integer, maximum: 1000}
        nfs:
          type: object
          description: File data that has passed through this node
          properties:
            bytes_read: {type: integer}
            bytes_written: {type: integer}
            bytes_relayed: {type: integer, description: 'Of those written, the tails of mirrored segments'}
        store:
          type: object
          description: Since this node started
          properties:
            keys_applied: {type: integer}
            keys_stored: {type: integer}
            log_bytes_written: {type: integer}
