// Command bench measures RoQ against nats-server, a libzmq proxy and a bare TCP relay. Run it with
// "make bench", on Linux. It is a module of its own, so that RoQ does not depend on its peers.
//
// # Method
//
// Each turn starts a contender afresh, as real processes on loopback with their data on disk. The
// contenders of a case take turns, in an order that rotates. A figure is the median of its turns,
// and a ratio is the median of the turns' ratios, so that a slow spell of the machine hits both sides.
// A turn lasts until the last message has arrived or been confirmed. CPU time and peak memory are
// the sums over the broker's processes, and CPU is divided by the messages that were published.
//
// Every turn checks count, content and order, and any fault fails the run. Stored messages are read
// back for that. Jobs have no order, so each must come exactly once.
//
// The socket cases measure no client library. They write bytes that were encoded beforehand, about
// 100 kB at a time, and compare what arrives with bytes that were too. Every contender has the same
// window of unreceived messages, about 4 MB. The relay shows what this load can reach. Subscribers
// have one prefix, which covers all keys. Each of the 10,000 other subscriptions is a key with more
// behind it, which makes a broker look at every byte of every key.
//
// # Fairness
//
//   - roqd has its defaults. Its plain messages carry the publisher's ID, which its peers' do not.
//   - nats-server never drops a subscriber: max_pending is 1 GiB, and write_deadline a minute.
//   - The libzmq proxy is zmq_proxy from XSUB to XPUB, with no high-water marks, so it never drops.
//   - The relay copies RoQ's bytes to each subscriber through a 1 MiB buffer, and parses nothing.
//   - nats.go publishes and subscribes on separate connections, with a callback whose pending limits
//     are lifted, and flushes only at the end. Core NATS confirms nothing, while RoQ confirms all.
//   - JetStream has a file stream with the defaults, which confirm before they sync. RoQ syncs first.
//     Publishing is asynchronous, with 8,192 messages outstanding. Batch publishing, which a stream
//     must opt into, is not measured. Three replicas are three processes on both sides, and nats.go
//     is connected to the stream's leader.
//   - Replay is by an ordered consumer, and work by a pull consumer with no limit on pending acks.
//     Both fetch 4,096 messages ahead. Acks are asynchronous, and the turn ends when the server has
//     them all. RoQ's worker has a concurrency of 1,000.
//   - For replay and work, each side first stores what it can in a set time. It is read from the page cache.
package main
