# Without a GPU: docker compose -f docker-compose.yml -f docker/cpu.yml up --build
services:
  secrets:
    build: &cpu
      args:
        EXTRA: cpu

  sigmaserve:
    build: *cpu
    environment:
      SIGMASERVE_DEVICE: cpu
    deploy: !reset null
