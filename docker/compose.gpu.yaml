# Gives the worker every GPU of this machine, so run one worker: several workers would share the same GPUs.
services:
  worker:
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }
