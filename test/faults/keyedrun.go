package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

// flaws has, for the build tag of each roqd that is broken on purpose, the violations that show its flaw.
var flaws = map[string][]violationKind{
	"roq_unsafe_no_fence":   {reordered, againstTime, disagreed},
	"roq_unsafe_forget_ids": {storedTwice},
}

// RunKeyed is [Run] for a keyed queue, which it splits and merges under load and faults.
func RunKeyed(ctx context.Context, under Cluster, o Options) (any, error) {
	c := &cluster{Cluster: under, Options: o, hosts: under.Hosts(), began: time.Now(), identify: identifyKeyed}
	h := &keyedHistory{HoldOnDead: o.Seed%2 == 0}
	var l *keyedLoad
	err := c.inScope(ctx, func() {
		c.setUpKeyed(h.HoldOnDead)
		l = c.startKeyedLoad(h)
		l.record()
	})
	if l != nil {
		l.collect()
	}
	err = errors.Join(err, c.Stop())
	if err == nil {
		err = c.inScope(ctx, func() { h.Replicas = c.readReplicas() })
	}
	found := h.check()
	o.Logf("%s", h.summary())
	for _, v := range found[:min(len(found), 20)] {
		o.Logf("%v", v)
	}
	switch {
	case slices.ContainsFunc(found, func(v violation) bool { return slices.Contains(flaws[o.ExpectFlaw], v.kind) }):
		o.Logf("the checker caught %s, as it must", o.ExpectFlaw)
		return h, nil
	case o.ExpectFlaw != "":
		return h, errors.Join(err, fmt.Errorf("the checker found none of %q: was roqd built with -tags %s?", flaws[o.ExpectFlaw], o.ExpectFlaw))
	case len(found) > 0:
		return h, errors.Join(err, fmt.Errorf("%d violations, first %v", len(found), found[0]))
	}
	return h, err
}

func (c *cluster) setUpKeyed(holdOnDead bool) {
	c.connectOnceUp()
	c.createQueue(client.QueueConfig{
		Name:    queueName,
		Storage: &bsonproto.Storage{Replicas: 3, MaxBytes: c.Unit.retained(), MaxAgeMillis: keyedRetention.Milliseconds()},
		Keyed:   &bsonproto.Keyed{Parts: keyParts, DedupeWindowMillis: dedupeWindow.Milliseconds(), KeepLast: true},
	})
	c.createGroup(client.GroupConfig{
		Queue: queueName, Name: packersName, Ordered: true, HoldOnDead: holdOnDead, AckTimeout: ackTimeout,
		MaxAttempts: mostAttempts, MinBackoff: 20 * time.Millisecond, MaxBackoff: 200 * time.Millisecond,
	})
}

// record makes the moves, and lets the clients finish.
func (l *keyedLoad) record() {
	l.newMover().moveAll(planMoves(l.Seed, l.Moves, l.isSimulated()))
	// No sealed Exchange may end while the replicas are counted and compared.
	l.await("retention has stopped", func(ctx context.Context) error {
		return l.client.SetStorage(ctx, queueName, bsonproto.Storage{MaxAgeMillis: distant.Milliseconds()})
	})
	l.await("the cluster has healed", func(ctx context.Context) error {
		return errors.Join(l.checkHosts(ctx), l.checkQueue(ctx, queueName))
	})
	l.Logf("the cluster has healed; reading the queue")
	l.finish()
	l.awaitFollowers()
}
