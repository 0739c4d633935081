# marathon-lb with drainward as one more of its runit services. The build context is the top of the repository:
#
#   docker build -f docker/Dockerfile -t drainward .
#   docker build -f docker/marathon-lb/Dockerfile -t marathon-lb-drainward .

ARG DRAINWARD=drainward
ARG MARATHON_LB=mesosphere/marathon-lb:v1.15.0

FROM ${DRAINWARD} AS drainward

FROM ${MARATHON_LB}
COPY --from=drainward /usr/bin/drainward /usr/local/bin/drainward
COPY docker/marathon-lb/with-drainward /marathon-lb/with-drainward
COPY docker/marathon-lb/run /marathon-lb/service/drainward/run
ENTRYPOINT ["tini", "-g", "--", "/marathon-lb/with-drainward"]
# Setting the entry point clears marathon-lb's own default arguments.
CMD ["sse", "--health-check", "--group", "external"]
