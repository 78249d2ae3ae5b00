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
	libzmq       = "libzmq"
	relay        = "relay"
)

// payloadSize is the size of a payload in every case but one.
const payloadSize = 128

// A benchmark is one case: a load, who runs it, and what RoQ should reach.
type benchmark struct {
	name, title string
	contenders  []contender
	goals       []goal
}

// A contender starts a broker for one turn, and loads it.
type contender struct {
	name string
	run  func(*turn) sample
}

const crowdedKeys, orderingKeys = 400, 10_000

func benchmarks() []benchmark {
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
	inGo := func(load libraryLoad, replicas int) []contender {
		s := setup{replicas: replicas, keys: 1}
		return []contender{{roq, load.on(openRoQ, s)}, {natsName, load.on(openNATS, s)}}
	}
	ordinary := setup{replicas: 1, keys: orderingKeys}
	keyed := ordinary
	keyed.keyed = true
	withIDs, ordered := keyed, keyed
	withIDs.ids, ordered.ordered = true, true
	store, work := libraryLoad(storing), libraryLoad(working)
	flood := socketLoad(floodSockets)
	fiveTimesNATS := []goal{{multiple, natsName, "NATS", 5}}

	return []benchmark{
		{"plain", "Plain sockets, 1 → 1",
			onSockets(flood, single, contender{libzmq, flood.on(proxyPorts, single)}, contender{relay, flood.on(relayPorts, single)}),
			[]goal{{multiple, natsName, "NATS", 8}, {multiple, libzmq, "libzmq", 8}, {share, relay, "the relay", 0.7}}},
		{"keys", "400 keys", onSockets(flood, keys), fiveTimesNATS},
		{"publishers", "16 publishers", onSockets(flood, publishers), fiveTimesNATS},
		{"subscribers", "8 subscribers", onSockets(flood, subscribers), fiveTimesNATS},
		{"large", "5 kB to 20 subscribers",
			onSockets(flood, large, contender{relay, flood.on(relayPorts, large)}),
			[]goal{{multiple, natsName, "NATS", 1}, {share, relay, "the relay", 0.85}}},
		{"unmatched", "10,000 other subscriptions",
			[]contender{{roq, flood.on(plainPorts, crowded)}, {roqAlone, flood.on(plainPorts, keys)}},
			[]goal{{share, roqAlone, "RoQ with none", 0.8}}},
		{"client", "Go client, confirmed", inGo(endToEnd, transient), []goal{{multiple, natsName, "nats.go", 4}}},
		{"gateway", "Through the gateway",
			[]contender{{roq, flood.on(gatewayPort, single)}, {libzmq, flood.on(proxyPorts, single)}},
			[]goal{{multiple, libzmq, "libzmq", 2}}},
		{"latency", "One message at a time", onSockets(oneAtATime, single),
			[]goal{{medianDelay, natsName, "NATS, p50", 0.7}, {tailDelay, natsName, "NATS, p99", 1}}},
		{"durable1", "Durable, 1 replica", inGo(storing, 1), []goal{{multiple, natsName, "JetStream", 8}}},
		{"durable3", "Durable, 3 replicas", inGo(storing, 3), []goal{{multiple, natsName, "JetStream", 5}}},
		{"replay", "Replay", inGo(replaying, 1), []goal{{multiple, natsName, "JetStream", 5}}},
		{"work", "Consume and ack", inGo(working, 1), []goal{{multiple, natsName, "JetStream", 3}}},
		{"keyed", "Keyed, 10,000 keys", []contender{{roq, store.on(openRoQ, keyed)}, {roqOrdinary, store.on(openRoQ, ordinary)}},
			[]goal{{share, roqOrdinary, "RoQ, not keyed", 0.7}}},
		{"ids", "Keyed, with IDs", []contender{{roq, store.on(openRoQ, withIDs)}, {natsName, store.on(openNATS, withIDs)}},
			[]goal{{multiple, natsName, "JetStream", 4}}},
		{"ordered", "Ordered group", []contender{{roq, work.on(openRoQ, ordered)}, {roqUnordered, work.on(openRoQ, keyed)}},
			[]goal{{share, roqUnordered, "RoQ, unordered", 0.5}}},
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
