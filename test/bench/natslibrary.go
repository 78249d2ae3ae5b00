package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	publishWindow = 8192
	fetchSize     = 4096
	unlimited     = -1
)

type natsLibrary struct {
	turn    *turn
	addr    string
	conn    *nats.Conn
	js      jetstream.JetStream // nil for core NATS
	refusal verdict
}

func openNATS(ctx context.Context, t *turn, replicas int) (library, error) {
	addrs, err := startNATS(ctx, t, replicas)
	if err != nil {
		return nil, err
	}
	l := &natsLibrary{turn: t, addr: addrs[0], refusal: newVerdict()}
	if replicas != transient {
		if l.addr, err = l.createStream(ctx, replicas); err != nil {
			return nil, err
		}
	}
	if l.conn, err = l.connect(); err != nil || replicas == transient {
		return l, err
	}
	l.js, err = jetstream.New(l.conn, jetstream.WithPublishAsyncMaxPending(publishWindow),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *nats.Msg, err error) { l.refusal.note(false, err) }))
	return l, err
}

func (l *natsLibrary) connect() (*nats.Conn, error) {
	conn, err := nats.Connect(l.addr, nats.NoReconnect(), nats.Timeout(patience))
	if err != nil {
		return nil, err
	}
	l.turn.atEnd(func() error {
		conn.Close()
		return nil
	})
	return conn, nil
}

// createStream returns the address of the stream's leader, once all its replicas are up to date.
func (l *natsLibrary) createStream(ctx context.Context, replicas int) (leader string, err error) {
	conn, err := l.connect()
	if err != nil {
		return "", err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return "", err
	}
	leader = l.addr
	err = l.turn.await(ctx, "the stream", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second) // a cluster without a leader does not answer
		defer cancel()
		stream, err := js.CreateStream(ctx, jetstream.StreamConfig{
			Name: queueName, Subjects: []string{libraryKey}, Storage: jetstream.FileStorage, Replicas: replicas,
		})
		if err != nil || replicas == 1 {
			return err
		}
		info, err := stream.Info(ctx)
		if err != nil {
			return err
		}
		if !isWhole(info.Cluster, replicas) {
			return errors.New("not all its replicas are current")
		}
		leader = info.Cluster.Leader
		return nil
	})
	return leader, err
}

func isWhole(cluster *jetstream.ClusterInfo, replicas int) bool {
	if cluster == nil || cluster.Leader == "" {
		return false
	}
	current := 1
	for _, follower := range cluster.Replicas {
		if follower.Current {
			current++
		}
	}
	return current == replicas
}

func (l *natsLibrary) publish(_ context.Context, payload []byte) error {
	if l.js == nil {
		return l.conn.Publish(libraryKey, payload)
	}
	// The library keeps the payload until it is confirmed.
	_, err := l.js.PublishAsync(libraryKey, bytes.Clone(payload), jetstream.WithStallWait(patience))
	return err
}

func (l *natsLibrary) flush(ctx context.Context) error {
	if l.js == nil {
		return l.conn.FlushWithContext(ctx)
	}
	select {
	case <-l.js.PublishAsyncComplete():
		l.refusal.note(true, nil) // an earlier refusal wins
	case <-ctx.Done():
	}
	return l.refusal.wait(ctx)
}

func (l *natsLibrary) subscribe(ctx context.Context, take check) (func(context.Context) error, error) {
	conn, err := l.connect()
	if err != nil {
		return nil, err
	}
	end := newVerdict()
	sub, err := conn.Subscribe(keyPrefix+">", func(m *nats.Msg) { end.note(take(m.Data)) })
	if err != nil {
		return nil, err
	}
	return end.wait, errors.Join(sub.SetPendingLimits(unlimited, unlimited), conn.FlushWithContext(ctx))
}

func (l *natsLibrary) replay(ctx context.Context, take check) error {
	consumer, err := l.js.OrderedConsumer(ctx, queueName, jetstream.OrderedConsumerConfig{})
	if err != nil {
		return err
	}
	return consume(ctx, consumer, func(m jetstream.Msg) (bool, error) { return take(m.Data()) })
}

func (l *natsLibrary) work(ctx context.Context, take check) error {
	consumer, err := l.js.CreateConsumer(ctx, queueName, jetstream.ConsumerConfig{
		Durable: queueName, AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: unlimited,
	})
	if err != nil {
		return err
	}
	err = consume(ctx, consumer, func(m jetstream.Msg) (bool, error) {
		done, err := take(m.Data())
		return done, errors.Join(err, m.Ack())
	})
	if err != nil {
		return err
	}
	return l.turn.await(ctx, "the acks", func(ctx context.Context) error {
		info, err := consumer.Info(ctx)
		if err == nil && info.NumAckPending > 0 {
			err = fmt.Errorf("%d are missing", info.NumAckPending)
		}
		return err
	})
}

func consume(ctx context.Context, consumer jetstream.Consumer, handle func(jetstream.Msg) (done bool, err error)) error {
	end := newVerdict()
	consuming, err := consumer.Consume(func(m jetstream.Msg) { end.note(handle(m)) }, jetstream.PullMaxMessages(fetchSize))
	if err != nil {
		return err
	}
	defer consuming.Stop()
	return end.wait(ctx)
}

// checkAcks has nothing left to do: work ends by asking the server.
func (l *natsLibrary) checkAcks(context.Context) error { return nil }
