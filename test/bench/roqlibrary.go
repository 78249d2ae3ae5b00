package main

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/roq-go/roq/client"
)

const workerConcurrency = 1000

type roqLibrary struct {
	client    *client.Client
	publisher *client.Publisher
	key       []byte
}

func openRoQ(t *turn, replicas int) library {
	c := t.startRoQ(replicas).client
	publisher, err := c.Publisher(t.Context(), queueName)
	t.Must(err)
	t.Defer(publisher.Abort) // After a failure, closing would wait for confirms.
	return &roqLibrary{c, publisher, []byte(libraryKey)}
}

func (l *roqLibrary) publish(ctx context.Context, payload []byte) error {
	return l.publisher.Publish(ctx, l.key, payload)
}

func (l *roqLibrary) flush(ctx context.Context) error { return l.publisher.Flush(ctx) }

func (l *roqLibrary) subscribe(ctx context.Context, verify check) (func(context.Context) error, error) {
	sub, err := l.client.Subscribe(ctx, queueName, keyPrefix)
	return func(ctx context.Context) error { return receiveAll(ctx, sub, verify) }, err
}

func (l *roqLibrary) replay(ctx context.Context, verify check) error {
	sub, err := l.client.SubscribeWith(ctx, client.SubscriberConfig{Queue: queueName, From: client.FromStart})
	if err != nil {
		return err
	}
	return receiveAll(ctx, sub, verify)
}

func receiveAll(ctx context.Context, sub *client.Subscriber, verify check) error {
	for message, err := range sub.Messages(ctx) {
		if err != nil {
			return err
		}
		if done, err := verify(message.Payload); done || err != nil {
			return err
		}
	}
	return errors.New("the last message did not come")
}

func (l *roqLibrary) work(ctx context.Context, verify check) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	end := newCheckResult()
	group.Go(func() error {
		defer stop()
		return end.wait(ctx)
	})
	group.Go(func() error {
		config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: queueName, Name: queueName}, Concurrency: workerConcurrency}
		return l.client.Work(ctx, config, func(_ context.Context, job *client.Job) ([]byte, error) {
			end.record(verify(job.Payload))
			return nil, nil
		})
	})
	return group.Wait()
}

func (l *roqLibrary) checkAcks(ctx context.Context) error {
	stats, err := l.client.Stats(ctx, queueName)
	if err == nil && (len(stats.Groups) != 1 || stats.Groups[0].Waiting+stats.Groups[0].InFlight+stats.Groups[0].Dead > 0) {
		return fmt.Errorf("jobs are left: %+v", stats.Groups)
	}
	return err
}
