package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/testkit"
)

const queueName, deadQueueName = "orders", "dead-orders"

// Options describe a run.
type Options struct {
	// Seed chooses the faults, and Faults is how many there are.
	Seed   uint64
	Faults int
	// ExpectLoss only deposes a leader, and makes the run pass only if the checker reports a loss.
	ExpectLoss bool
	// Moves is how many splits and merges a keyed run has, in the place of Faults.
	Moves int
	// ExpectFlaw is the build tag of a flawed roqd. A keyed run then passes only if the checker reports that flaw.
	ExpectFlaw string
	// Unit scales the large messages and the queue's limit.
	Unit Unit
	// Pace is the time between two bursts of a publisher. The admins keep in step with it.
	Pace time.Duration
	Logf func(format string, args ...any)
}

// Run injects the faults under load, stops the cluster, and checks the history that it has recorded.
// It returns that history, which can be written as JSON, also with an error.
func Run(ctx context.Context, under Cluster, o Options) (any, error) {
	c := &cluster{Cluster: under, Options: o, hosts: under.Hosts(), began: time.Now(), identify: o.Unit.identify}
	h := history{Unit: o.Unit}
	err := c.inScope(ctx, func() { c.record(&h) })
	err = errors.Join(err, c.Stop())
	if err == nil {
		err = c.inScope(ctx, func() { h.Replicas = c.readReplicas() })
	}
	// What was recorded is checked even if the run broke off, since that often explains why.
	found := h.check()
	o.Logf("%s", h.summary())
	for _, v := range found {
		o.Logf("%v", v)
	}
	switch {
	case o.ExpectLoss && slices.ContainsFunc(found, func(v violation) bool { return v.kind == lost && v.where == replayName }):
		o.Logf("the checker caught the loss, as it must")
		return h, nil
	case o.ExpectLoss:
		return h, errors.Join(err, errors.New("the checker found no loss: was roqd built with -tags roq_unsafe_confirm?"))
	case len(found) > 0:
		return h, errors.Join(err, fmt.Errorf("%d violations, first %v", len(found), found[0]))
	}
	return h, err
}

// inScope calls work in a new scope, and returns its failures.
func (c *cluster) inScope(ctx context.Context, work func()) error {
	err := testkit.Run(ctx, "", func(s *testkit.Scope) {
		c.scope = s
		work()
	})
	if err != nil && c.currentFault != "" {
		return fmt.Errorf("%s: %w", c.currentFault, err)
	}
	return err
}

// setUp creates the queues and the groups.
func (c *cluster) setUp() {
	c.connectOnceUp()
	for _, name := range []string{queueName, deadQueueName} {
		c.createQueue(client.QueueConfig{Name: name, Storage: &bsonproto.Storage{Replicas: 3, MaxBytes: c.Unit.retained()}})
	}
	for _, group := range groupConfigs() {
		c.createGroup(group)
	}
}

func (c *cluster) connectOnceUp() {
	c.await("a client is connected", func(ctx context.Context) (err error) {
		c.client, err = c.connect(ctx, c.gcms()...)
		return err
	})
	c.scope.Defer(c.client.Close)
	c.await("the hosts are up", c.checkHosts)
}

func (c *cluster) createQueue(config client.QueueConfig) {
	c.await("the queue "+config.Name+" is created", func(ctx context.Context) error {
		err := c.client.CreateQueue(ctx, config)
		if errors.Is(err, client.ErrQueueExists) {
			return nil
		}
		return err
	})
}

func (c *cluster) createGroup(config client.GroupConfig) {
	c.await("the group "+config.Name+" is created", func(ctx context.Context) error { return c.client.CreateGroup(ctx, config) })
}

// record injects the faults under load, and adds to h what the clients saw. If the cluster does not
// heal, h gets no messages, since the readers would report as lost all that they cannot reach.
func (c *cluster) record(h *history) {
	c.setUp()
	// A loss that is expected must show in the replay, so retention is kept from passing it.
	trims := !c.ExpectLoss
	in := injector{load: c.startLoad(trims)}
	stopAdmins := in.startAdmins(h)
	in.injectAll(c.plan())
	stopAdmins()
	in.awaitHealed()
	if trims {
		c.awaitTrim()
	}
	in.steerer.stop()
	c.Logf("the cluster has healed; reading the queue")
	h.Disturbances, h.ClockSteps = in.disturbances, in.clockSteps
	in.finish(h)
	c.Logf("waiting for the jobs and the replicas")
	h.Groups = []groupLog{in.packers.finish(), in.auditors.finish()}
	h.StillDelayed = c.countDelayed()
	c.awaitFollowers()
}

func (c *cluster) plan() []fault {
	faults := planFaults(c.Seed, c.Faults, c.isSimulated())
	if c.ExpectLoss {
		faults[0].kind = killLeader
		return faults[:1]
	}
	// Every run has a planned change of leader, which excuses nothing.
	return append(faults, fault{kind: restartLeader, order: []int{0}, calm: true})
}
