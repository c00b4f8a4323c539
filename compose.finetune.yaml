# Updates one model every day. It goes on top of compose.models.yaml: see docs/deployment.md.
services:
  finetune:
    extends:
      file: compose.yaml
      service: demo-model
    command:
      - daily
      - ${FINETUNE_AT:-03:00}
      - rollcast
      - finetune
      - /runs/${FINETUNE_MODEL:?name the model to update}
      - /recent/${FINETUNE_FILE:-recent.csv}
      - --out=/runs/${FINETUNE_MODEL}
      - --publish=/models/${FINETUNE_MODEL}
    user: ${FINETUNE_USER:?give the owner of the runs and the models, as UID:GID}
    init: true # a shell ignores SIGTERM as process 1
    # Folders, since a mounted file would go on showing the old content once it is replaced.
    volumes: !override
      - ${RUNS:-./runs}:/runs
      - ${MODELS:-./models}:/models
      - ${FINETUNE_FOLDER:?name the folder that holds the recent data}:/recent:ro
    restart: unless-stopped
