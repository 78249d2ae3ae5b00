package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/roq-go/roq/client"
)

type roqLibrary struct {
	*turn
	roqCluster
	publisher *client.Publisher
	labeller
	encodedKeys [][]byte
}

func openRoQ(t *turn, s setup) *roqLibrary {
	l := &roqLibrary{turn: t, roqCluster: t.startRoQ(s), labeller: newLabeller(s)}
	l.publisher = l.openPublisher(l.client)
	for _, name := range l.names {
		l.encodedKeys = append(l.encodedKeys, []byte(name))
	}
	return l
}

func (l *roqLibrary) openPublisher(c *client.Client) *client.Publisher {
	publisher, err := c.Publisher(l.Context(), queueName)
	l.Must(err)
	l.Defer(publisher.Abort) // After a failure, closing would wait for confirms.
	return publisher
}

func (l *roqLibrary) publish(ctx context.Context, payload []byte) error {
	switch key, id := l.label(); {
	case l.ids:
		return l.publisher.PublishWith(ctx, client.Outgoing{Key: l.encodedKeys[key], Payload: payload, ID: id})
	case l.headers:
		return l.publisher.PublishWith(ctx, client.Outgoing{Key: l.encodedKeys[key], Payload: payload, Headers: threeHeaders})
	default:
		return l.publisher.Publish(ctx, l.encodedKeys[key], payload)
	}
}

func (l *roqLibrary) sender() send {
	publisher := l.publisher
	if l.separate {
		publisher = l.openPublisher(l.newClient())
	}
	return func(ctx context.Context, payload []byte) error {
		_, err := publisher.PublishAndWait(ctx, client.Outgoing{Key: l.encodedKeys[0], Payload: payload})
		return err
	}
}

func (l *roqLibrary) flush(ctx context.Context) error { return l.publisher.Flush(ctx) }

func (l *roqLibrary) subscribe(verify check) func() {
	l.addOtherPatterns()
	sub, err := l.client.Subscribe(l.Context(), queueName, keyPrefix)
	l.Must(err)
	return func() { l.Must(l.receiveAll(sub, verify)) }
}

// addOtherPatterns opens subscribers that the load does not match. Each pattern begins with one of its keys.
func (l *roqLibrary) addOtherPatterns() {
	const perSubscriber = 50
	for first := 0; first < l.otherPatterns; first += perSubscriber {
		config := client.SubscriberConfig{Queue: queueName}
		for i := first; i < first+perSubscriber; i++ {
			config.Patterns = append(config.Patterns, fmt.Sprintf("%s.*.%02d", l.names[i%l.keys], i/l.keys))
		}
		_, err := l.client.SubscribeWith(l.Context(), config)
		l.Must(err)
	}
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
		if l.headers && message.Header("tenant") != threeHeaders["tenant"] {
			return errLostHeader
		}
		if done, err := verify(message.Payload); done || err != nil {
			return err
		}
	}
	return errors.New("the last message did not come")
}

func (l *roqLibrary) work(verify check) func() {
	end := newCheckResult()
	if l.ordered {
		verify = inOrderByKey(l.keys, verify)
	}
	stop := l.startWorker(func(_ context.Context, job *client.Job) ([]byte, error) {
		end.record(verify(job.Payload))
		return nil, nil
	})
	return func() {
		l.Must(end.wait(l.Context()))
		stop()
	}
}

// startWorker returns once the worker, which has a client of its own, is connected.
func (l *roqLibrary) startWorker(handler func(context.Context, *client.Job) ([]byte, error)) (stop func()) {
	c, ready := l.newClient(), newCheckResult()
	config := client.WorkerConfig{
		GroupConfig: client.GroupConfig{Queue: queueName, Name: queueName, Ordered: l.ordered},
		Concurrency: l.concurrency, Ready: func() { ready.record(true, nil) },
	}
	stop = l.Background(func(ctx context.Context) { l.Must(c.Work(ctx, config, handler)) })
	l.Must(ready.wait(l.Context()))
	return stop
}

func (l *roqLibrary) echo() {
	l.startWorker(func(_ context.Context, job *client.Job) ([]byte, error) { return job.Payload, nil })
}

func (l *roqLibrary) call(ctx context.Context, payload []byte) ([]byte, error) {
	return l.client.Call(ctx, queueName, l.encodedKeys[0], payload)
}

func (l *roqLibrary) checkAcks(ctx context.Context) error {
	stats, err := l.client.Stats(ctx, queueName)
	if err == nil && (len(stats.Groups) != 1 || stats.Groups[0].Waiting+stats.Groups[0].InFlight+stats.Groups[0].Dead > 0) {
		return fmt.Errorf("jobs are left: %+v", stats.Groups)
	}
	return err
}
