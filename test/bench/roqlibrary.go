package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/roq-go/roq/client"
)

const workerConcurrency = 1000

type roqLibrary struct {
	*turn
	client    *client.Client
	publisher *client.Publisher
	labeller
	encodedKeys [][]byte
}

func openRoQ(t *turn, s setup) library {
	c := t.startRoQ(s).client
	publisher, err := c.Publisher(t.Context(), queueName)
	t.Must(err)
	t.Defer(publisher.Abort) // After a failure, closing would wait for confirms.
	l := &roqLibrary{turn: t, client: c, publisher: publisher, labeller: newLabeller(s)}
	for _, name := range l.names {
		l.encodedKeys = append(l.encodedKeys, []byte(name))
	}
	return l
}

func (l *roqLibrary) publish(ctx context.Context, payload []byte) error {
	key, id := l.label()
	if id != "" {
		return l.publisher.PublishWith(ctx, client.Outgoing{Key: l.encodedKeys[key], Payload: payload, ID: id})
	}
	return l.publisher.Publish(ctx, l.encodedKeys[key], payload)
}

func (l *roqLibrary) flush(ctx context.Context) error { return l.publisher.Flush(ctx) }

func (l *roqLibrary) subscribe(verify check) func() {
	sub, err := l.client.Subscribe(l.Context(), queueName, keyPrefix)
	l.Must(err)
	return func() { l.Must(l.receiveAll(sub, verify)) }
}

func (l *roqLibrary) replay(verify check) {
	sub, err := l.client.SubscribeWith(l.Context(), client.SubscriberConfig{Queue: queueName, From: client.FromStart})
	l.Must(err)
	l.Must(l.receiveAll(sub, verify))
}

func (l *roqLibrary) receiveAll(sub *client.Subscriber, verify check) error {
	for message, err := range sub.Messages(l.Context()) {
		if err != nil {
			return err
		}
		if done, err := verify(message.Payload); done || err != nil {
			return err
		}
	}
	return errors.New("the last message did not come")
}

func (l *roqLibrary) work(verify check) {
	end := newCheckResult()
	if l.ordered {
		verify = inOrderByKey(l.keys, verify)
	}
	config := client.WorkerConfig{GroupConfig: client.GroupConfig{Queue: queueName, Name: queueName, Ordered: l.ordered}, Concurrency: workerConcurrency}
	stop := l.Background(func(ctx context.Context) {
		l.Must(l.client.Work(ctx, config, func(_ context.Context, job *client.Job) ([]byte, error) {
			end.record(verify(job.Payload))
			return nil, nil
		}))
	})
	l.Must(end.wait(l.Context()))
	stop()
}

func (l *roqLibrary) checkAcks(ctx context.Context) error {
	stats, err := l.client.Stats(ctx, queueName)
	if err == nil && (len(stats.Groups) != 1 || stats.Groups[0].Waiting+stats.Groups[0].InFlight+stats.Groups[0].Dead > 0) {
		return fmt.Errorf("jobs are left: %+v", stats.Groups)
	}
	return err
}
