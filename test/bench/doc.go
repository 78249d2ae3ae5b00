// Command bench measures RoQ against nats-server, Redis, a libzmq proxy, a bare TCP relay and the disk. Run it with
// "make bench", on Linux. It is a module of its own, so that RoQ does not depend on its peers. docs/performance.md has
// the method, and says how each peer is set up.
package main
