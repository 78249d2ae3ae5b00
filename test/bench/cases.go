package main

import (
	"slices"
	"strings"
)

// The contenders.
const (
	roq          = "roq"
	roqAlone     = "roq-alone"     // RoQ without the other subscriptions
	roqOrdinary  = "roq-ordinary"  // RoQ with a durable queue that is not keyed
	roqUnordered = "roq-unordered" // RoQ with a group that is not ordered
	natsName     = "nats"
	natsBatched  = "nats-batched" // JetStream with fast batch publishing
	redisName    = "redis"
	redisBatched = "redis-batched" // Redis, with the commands of all goroutines in one pipeline
	disk         = "disk"
	libzmq       = "libzmq"
	relay        = "relay"
)

// The floods have payloads of payloadSize, and the cases of a service those of orderSize.
const payloadSize, orderSize = 128, 256

// A benchmark is one case: a load, who runs it, and what RoQ should reach.
type benchmark struct {
	name, title string
	contenders  []contender
	goals       []goal
	// pacer, if set, finds the peer's highest rate. The contenders then run at half of that.
	pacer func(*turn) sample
}

// A contender starts a broker for one turn, and loads it.
type contender struct {
	name string
	run  func(*turn) sample
}

const crowdedKeys, orderingKeys = 400, 10_000

func benchmarks() []benchmark {
	return slices.Concat(serviceCases(), pacedCases(), libraryFloods(), socketFloods())
}

func newCase(name, title string, contenders []contender, goals ...goal) benchmark {
	return benchmark{name: name, title: title, contenders: contenders, goals: goals}
}

// with returns the setup after a change.
func (s setup) with(change func(*setup)) setup {
	change(&s)
	return s
}

var (
	orders      = setup{replicas: 1, keys: 1, size: orderSize, senders: 1, concurrency: 1}
	busyOrders  = orders.with(func(s *setup) { s.senders = 64 })
	ordersInRAM = orders.with(func(s *setup) { s.replicas = transient })
	smallInRAM  = setup{replicas: transient, keys: 1, size: payloadSize}
	smallOnDisk = setup{replicas: 1, keys: 1, size: payloadSize, concurrency: floodConcurrency}
)

func batched(s *setup)    { s.batched = true }
func replicated(s *setup) { s.replicas = 3 }

// serviceCases send one message and wait, or run a worker on its defaults.
func serviceCases() []benchmark {
	apart := busyOrders.with(func(s *setup) { s.separate = true })
	apartOnThree := apart.with(replicated)
	waiters := func(s setup) []contender {
		return []contender{{roq, on(waiting, openRoQ, s)}, {redisName, on(waiting, openRedis, s)}}
	}
	workers := func(concurrency int) []contender {
		s := orders.with(func(s *setup) { s.concurrency = concurrency })
		return []contender{{roq, on(working, openRoQ, s)}, {natsName, on(working, openNATS, s)}}
	}
	callers := func(s setup) []contender {
		return []contender{{roq, on(calling, openRoQ, s)}, {natsName, on(calling, openNATS, ordersInRAM)}}
	}
	return []benchmark{
		newCase("wait1", "Publish and wait, one caller", waiters(orders), goal{multiple, redisName, "Redis", 1.2}),
		newCase("wait64", "The same, 64 goroutines",
			append(waiters(busyOrders), contender{redisBatched, on(waiting, openRedis, busyOrders.with(batched))}),
			goal{multiple, redisName, "Redis", 2.5}, goal{multiple, redisBatched, "Redis, pipelined", 0}),
		newCase("clients", "The same, 64 clients", waiters(apart), goal{multiple, redisName, "Redis", 1.5}),
		newCase("clients3", "The same, on 3 replicas",
			[]contender{{roq, on(waiting, openRoQ, apartOnThree)}, {natsName, on(waiting, openNATS, apartOnThree)}},
			goal{multiple, natsName, "JetStream", 1}),
		newCase("worker1", "A worker, concurrency 1", workers(1), goal{multiple, natsName, "JetStream", 1.5}),
		newCase("worker8", "A worker, concurrency 8", workers(8), goal{multiple, natsName, "JetStream", 1.5}),
		newCase("call", "Call, durable", callers(orders), goal{multiple, natsName, "a NATS request", 0.5}),
		newCase("call0", "Call, transient", callers(ordersInRAM), goal{multiple, natsName, "a NATS request", 1.3}),
		newCase("bulk", "Durable, in bulk", []contender{
			{roq, on(storing, openRoQ, orders)}, {natsBatched, on(storing, openNATS, orders.with(batched))},
			{redisName, on(storing, openRedis, orders)}, {disk, fillDisk(orders)},
		}, goal{multiple, natsBatched, "JetStream, fast batch", 5}, goal{multiple, redisName, "Redis, pipelined", 5}, goal{share, disk, "the disk", 0.9}),
	}
}

// pacedCases measure delays at half of the peer's highest rate.
func pacedCases() []benchmark {
	paced := func(name, title, label string, pacer func(*turn) sample, ours func(*turn) sample, peer contender) benchmark {
		return benchmark{name, title, []contender{{roq, ours}, peer}, []goal{
			{medianDelay, peer.name, label + ", p50", 0}, {tailDelay, peer.name, label + ", p99", 0}, {farTailDelay, peer.name, label + ", p99.9", 0},
		}, pacer}
	}
	return []benchmark{
		paced("paced-wait", "At half load: publish and wait", "Redis", on(waiting, openRedis, busyOrders),
			on(pacedWaiting, openRoQ, busyOrders), contender{redisName, on(pacedWaiting, openRedis, busyOrders)}),
		paced("paced-work", "At half load: to a worker", "JetStream", on(workingOverloaded, openNATS, orders),
			on(pacedWorking, openRoQ, orders), contender{natsName, on(pacedWorking, openNATS, orders)}),
		paced("paced-client", "At half load: to a subscriber", "nats.go", on(endToEnd, openNATS, ordersInRAM),
			on(pacedEndToEnd, openRoQ, ordersInRAM), contender{natsName, on(pacedEndToEnd, openNATS, ordersInRAM)}),
	}
}

// libraryFloods send as fast as each broker's Go client can.
func libraryFloods() []benchmark {
	streams := func(s setup) []contender {
		return []contender{{roq, on(endToEnd, openRoQ, s)}, {natsName, on(endToEnd, openNATS, s)}}
	}
	onThree := smallOnDisk.with(replicated)
	manyKeys := smallInRAM.with(func(s *setup) { s.keys = crowdedKeys })
	ordinary := smallOnDisk.with(func(s *setup) { s.keys = orderingKeys })
	keyed := ordinary.with(func(s *setup) { s.keyed = true })
	withIDs, ordered := keyed.with(func(s *setup) { s.ids = true }), keyed.with(func(s *setup) { s.ordered = true })
	return []benchmark{
		newCase("client", "Go client, confirmed", streams(smallInRAM), goal{multiple, natsName, "nats.go", 6}),
		newCase("tls", "The same, with TLS", streams(smallInRAM.with(func(s *setup) { s.tls = true })), goal{multiple, natsName, "nats.go", 4}),
		newCase("headers", "The same, with three headers", streams(smallInRAM.with(func(s *setup) { s.headers = true })),
			goal{multiple, natsName, "nats.go", 4}),
		newCase("patterns", "10,000 other patterns", []contender{
			{roq, on(endToEnd, openRoQ, manyKeys.with(func(s *setup) { s.otherPatterns = 10_000 }))}, {roqAlone, on(endToEnd, openRoQ, manyKeys)},
		}, goal{share, roqAlone, "RoQ with none", 0.8}),
		newCase("durable3", "Durable, 3 replicas",
			[]contender{{roq, on(storing, openRoQ, onThree)}, {natsBatched, on(storing, openNATS, onThree.with(batched))}},
			goal{multiple, natsBatched, "JetStream, fast batch", 0}),
		newCase("replay", "Replay", []contender{{roq, on(replaying, openRoQ, smallOnDisk)}, {natsName, on(replaying, openNATS, smallOnDisk)}},
			goal{multiple, natsName, "JetStream", 15}),
		newCase("work", "A worker, concurrency 1,000",
			[]contender{{roq, on(working, openRoQ, smallOnDisk)}, {natsName, on(working, openNATS, smallOnDisk)}},
			goal{multiple, natsName, "JetStream", 3}),
		newCase("keyed", "Keyed, 10,000 keys", []contender{{roq, on(storing, openRoQ, keyed)}, {roqOrdinary, on(storing, openRoQ, ordinary)}},
			goal{share, roqOrdinary, "RoQ, not keyed", 0.7}),
		newCase("ids", "Keyed, with IDs", []contender{{roq, on(storing, openRoQ, withIDs)}, {natsName, on(storing, openNATS, withIDs)}},
			goal{multiple, natsName, "JetStream", 4}),
		newCase("ordered", "Ordered group", []contender{{roq, on(working, openRoQ, ordered)}, {roqUnordered, on(working, openRoQ, keyed)}},
			goal{share, roqUnordered, "RoQ, unordered", 0.5}),
	}
}

// socketFloods write bytes that were encoded beforehand.
func socketFloods() []benchmark {
	single := traffic{size: payloadSize, keys: 1, publishers: 1, subscribers: 1}
	keys, publishers, subscribers, large := single, single, single, single
	keys.keys = crowdedKeys
	publishers.publishers = 16
	subscribers.subscribers = 8
	large.size, large.subscribers = 5000, 20
	crowded := keys // With a single key, a broker would match once and remember the result.
	crowded.otherSubscriptions = 10_000

	onSockets := func(load socketLoad, t traffic, more ...contender) []contender {
		return append([]contender{{roq, load.on(plainPorts, t)}, {natsName, load.on(natsPort, t)}}, more...)
	}
	flood := socketLoad(floodSockets)
	fiveTimesNATS := goal{multiple, natsName, "NATS", 5}
	return []benchmark{
		newCase("plain", "Plain sockets, 1 → 1",
			onSockets(flood, single, contender{libzmq, flood.on(proxyPorts, single)}, contender{relay, flood.on(relayPorts, single)}),
			goal{multiple, natsName, "NATS", 10}, goal{multiple, libzmq, "libzmq", 8}, goal{share, relay, "the relay", 0.85}),
		newCase("keys", "400 keys", onSockets(flood, keys), fiveTimesNATS),
		newCase("publishers", "16 publishers", onSockets(flood, publishers), fiveTimesNATS),
		newCase("subscribers", "8 subscribers", onSockets(flood, subscribers), fiveTimesNATS),
		newCase("large", "5 kB to 20 subscribers", onSockets(flood, large, contender{relay, flood.on(relayPorts, large)}),
			goal{multiple, natsName, "NATS", 1}, goal{share, relay, "the relay", 0.85}),
		newCase("unmatched", "10,000 other subscriptions",
			[]contender{{roq, flood.on(plainPorts, crowded)}, {roqAlone, flood.on(plainPorts, keys)}}, goal{share, roqAlone, "RoQ with none", 0.8}),
		newCase("gateway", "Through the gateway",
			[]contender{{roq, flood.on(gatewayPort, single)}, {libzmq, flood.on(proxyPorts, single)}}, goal{multiple, libzmq, "libzmq", 2}),
		newCase("latency", "One message at a time", onSockets(oneAtATime, single),
			goal{medianDelay, natsName, "NATS, p50", 0.7}, goal{tailDelay, natsName, "NATS, p99", 1}),
	}
}

// keeping returns the case with only some of its contenders.
func (b benchmark) keeping(keep func(name string) bool) benchmark {
	b.contenders = slices.DeleteFunc(slices.Clone(b.contenders), func(c contender) bool { return !keep(c.name) })
	return b
}

func caseNames() string {
	var names []string
	for _, b := range benchmarks() {
		names = append(names, b.name)
	}
	return strings.Join(names, ", ")
}
