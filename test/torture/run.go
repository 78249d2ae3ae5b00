package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

const queueName = "orders"

func (o options) run(ctx context.Context, dir string) error {
	faults := planFaults(o.seed, o.faults)
	if o.expectLoss {
		faults = planFaults(o.seed, 1)
		faults[0].kind = depose
	}
	c, err := startCluster(ctx, o.roqd, dir)
	if err != nil {
		return err
	}
	h, err := o.record(ctx, c, faults)
	if err = errors.Join(err, c.stop()); err == nil {
		err = c.readReplicas(&h)
	}
	err = errors.Join(err, save(h, filepath.Join(dir, "history.json")))

	// What was recorded is checked even if the run broke off, since that often explains why.
	found := h.check()
	log.Print(h.summary())
	for _, v := range found {
		log.Print(v)
	}
	switch {
	case o.expectLoss && slices.ContainsFunc(found, func(v violation) bool { return v.kind == lost && v.where == replayName }):
		log.Print("the checker caught the loss, as it must")
		return nil
	case o.expectLoss:
		return errors.Join(err, errors.New("the checker found no loss: was roqd built with -tags roq_unsafe_confirm?"))
	case len(found) > 0:
		return errors.Join(err, fmt.Errorf("%d violations", len(found)))
	}
	return err
}

// record injects the faults under load, and returns what the clients saw.
func (o options) record(ctx context.Context, c *cluster, faults []fault) (h history, err error) {
	err = await(ctx, "the queue is created", func(ctx context.Context) error {
		err := c.client.CreateQueue(ctx, client.QueueConfig{Name: queueName, Storage: &bsonproto.Storage{Replicas: 3, MaxBytes: retainedBytes}})
		if errors.Is(err, client.ErrQueueExists) {
			return nil
		}
		return err
	})
	if err != nil {
		return h, err
	}
	workers, err := startCrew(ctx, c, o.seed)
	if err != nil {
		return h, err
	}
	defer workers.stop()
	// A loss that is expected must show in the replay, so retention is kept from passing it.
	trims := !o.expectLoss
	l, err := startLoad(ctx, c.client, workers, trims)
	if err != nil {
		return h, err
	}
	stopAdmins := startAdmins(ctx, c, o.seed)

	in := injector{cluster: c, load: l}
	err = in.injectAll(ctx, faults)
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
	log.Print("the cluster has healed; reading the queue")
	h.Published, h.Readings, err = l.finish(ctx)
	log.Print("waiting for the jobs and the replicas")
	var jobsErr error
	h.Jobs, jobsErr = workers.finish(ctx, c.client)
	c.awaitFollowers(ctx)
	return h, errors.Join(err, jobsErr)
}

func save(h history, path string) error {
	data, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}
