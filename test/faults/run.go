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

const queueName = "orders"

// Options describe a run.
type Options struct {
	// Seed chooses the faults, and Faults is how many there are.
	Seed   uint64
	Faults int
	// ExpectLoss only deposes a leader, and makes the run pass only if the checker reports a loss.
	ExpectLoss bool
	// Unit scales the large messages and the queue's limit.
	Unit Unit
	// Pace is the time between two bursts of a publisher. The admins keep in step with it.
	Pace time.Duration
	Logf func(format string, args ...any)
}

// Run injects the faults under load, stops the cluster, and checks the history that it has recorded.
// It returns that history, which can be written as JSON, also with an error.
func Run(ctx context.Context, under Cluster, o Options) (any, error) {
	c := &cluster{Cluster: under, Options: o, hosts: under.Hosts()}
	h, err := c.record(ctx)
	err = errors.Join(err, c.Stop())
	if err == nil {
		h.Replicas, err = c.readReplicas()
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

// setUp connects once the cluster is up, and creates the queue and its group.
func (c *cluster) setUp(ctx context.Context) error {
	return await(ctx, "the queue and its group are created", func(ctx context.Context) (err error) {
		if c.client == nil {
			c.client, err = c.connect(ctx, c.gcms()...)
		}
		if err == nil {
			err = c.checkHosts(ctx)
		}
		if err == nil {
			storage := bsonproto.Storage{Replicas: 3, MaxBytes: c.Unit.retained()}
			err = c.client.CreateQueue(ctx, client.QueueConfig{Name: queueName, Storage: &storage})
		}
		if err != nil && !errors.Is(err, client.ErrQueueExists) {
			return err
		}
		return c.client.CreateGroup(ctx, groupConfig())
	})
}

// record injects the faults under load, and returns what the clients saw.
func (c *cluster) record(ctx context.Context) (h history, err error) {
	h.Unit = c.Unit
	defer func() {
		if c.client != nil {
			err = errors.Join(err, c.client.Close())
		}
	}()
	if err := c.setUp(ctx); err != nil {
		return h, err
	}
	l := &load{cluster: c}
	workers := l.startWorkers(ctx)
	defer workers.stop()
	// A loss that is expected must show in the replay, so retention is kept from passing it.
	trims := !c.ExpectLoss
	if err := l.start(ctx, workers, trims); err != nil {
		return h, err
	}
	stopAdmins := l.startAdmins(ctx)
	in := injector{cluster: c, load: l}
	err = in.injectAll(ctx, c.plan())
	h.Admin = stopAdmins()
	if err == nil {
		err = in.awaitHealed(ctx)
	}
	if err == nil && trims {
		err = c.awaitTrim(ctx)
	}
	if err != nil {
		// The readers of a broken cluster would only report as lost what they cannot reach.
		return h, errors.Join(err, l.close())
	}
	c.Logf("the cluster has healed; reading the queue")
	h.Published, h.Readings, err = l.finish(ctx)
	c.Logf("waiting for the jobs and the replicas")
	var jobsErr error
	h.Jobs, jobsErr = workers.finish(ctx)
	c.awaitFollowers(ctx)
	return h, errors.Join(err, jobsErr)
}

func (c *cluster) plan() []fault {
	_, simulated := c.hosts[0].(SimulatedHost)
	faults := planFaults(c.Seed, c.Faults, simulated)
	if c.ExpectLoss {
		faults[0].kind = depose
		return faults[:1]
	}
	return faults
}
