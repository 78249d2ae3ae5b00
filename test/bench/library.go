package main

import (
	"context"
	"fmt"
	"strconv"
)

// A setup is the queue of a library case, what its messages have, and who sends and takes them.
type setup struct {
	// The messages take so many keys, or subjects, in turn. Each payload has size bytes.
	replicas, keys, size int
	// With ids, each message has an ID, by which the broker would recognise a duplicate.
	keyed, ids, ordered bool
	tls, headers        bool
	// otherPatterns match none of the keys.
	otherPatterns int
	// So many goroutines publish and wait. They share one client, unless separate is set.
	senders  int
	separate bool
	// concurrency is that of RoQ's worker. Below floodConcurrency, JetStream's consumer has its defaults.
	concurrency int
	// batched chooses the mode in which a peer's library gathers messages by itself.
	batched bool
}

const floodConcurrency = 1000

var threeHeaders = map[string]string{
	"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "tenant": "17", "content-type": "application/json",
}

// A labeller gives each message its key and its ID.
type labeller struct {
	setup
	names []string
	// count is the number of messages so far, and next the index of the next one's key.
	count, next int
}

func newLabeller(s setup) labeller {
	l := labeller{setup: s}
	for i := range s.keys {
		l.names = append(l.names, fmt.Sprintf("%s%03d", keyPrefix, i))
	}
	return l
}

// label returns the index of the next message's key, and its ID or "".
func (l *labeller) label() (key int, id string) {
	key = l.next
	l.count++
	l.next++
	if l.next == l.keys {
		l.next = 0
	}
	if l.ids {
		id = strconv.Itoa(l.count)
	}
	return key, id
}

// A send publishes a payload, and waits for the answer.
type send func(ctx context.Context, payload []byte) error

// A store is a broker's own Go client, connected to it.
type store interface {
	// publish copies the payload. flush waits until the broker has all, and has confirmed them if it can.
	publish(ctx context.Context, payload []byte) error
	flush(context.Context) error
	// sender returns what one goroutine uses to publish a message and wait for its confirm.
	sender() send
	// replay reads the stored messages from the start, until the check is done.
	replay(check)
}

// A library is a store that also has subscribers, workers and calls.
type library interface {
	store
	// subscribe returns once the subscription is in effect. receive then lasts until the check is done.
	subscribe(check) (receive func())
	// work starts a worker that acks each message. wait lasts until the check is done and the broker has the acks.
	work(check) (wait func())
	// checkAcks fails until the broker reports that no job is left.
	checkAcks(context.Context) error
	// call sends a payload to the responder of echo, and returns the answer.
	echo()
	call(ctx context.Context, payload []byte) ([]byte, error)
}

// on returns a contender's turn at a load, through the library that open connects.
func on[L any](load func(*turn, L, setup) sample, open func(*turn, setup) L, s setup) func(*turn) sample {
	return func(t *turn) sample { return load(t, open(t, s), s) }
}
