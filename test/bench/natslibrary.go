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
	*turn
	labeller
	addr    string
	conn    *nats.Conn
	js      jetstream.JetStream // nil for core NATS
	refusal checkResult
}

func openNATS(t *turn, s setup) library {
	l := &natsLibrary{turn: t, labeller: newLabeller(s), addr: t.startNATS(s.replicas)[0], refusal: newCheckResult()}
	if s.replicas == transient {
		l.conn = l.connect()
		return l
	}
	l.addr = l.createStream(s.replicas)
	l.conn = l.connect()
	var err error
	l.js, err = jetstream.New(l.conn, jetstream.WithPublishAsyncMaxPending(publishWindow),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *nats.Msg, err error) { l.refusal.record(false, err) }))
	t.Must(err)
	return l
}

func (l *natsLibrary) connect() *nats.Conn {
	conn, err := nats.Connect(l.addr, nats.NoReconnect(), nats.Timeout(timeout))
	l.Must(err)
	l.Cleanup(conn.Close)
	return conn
}

// createStream returns the address of the stream's leader, once all its replicas are up to date.
func (l *natsLibrary) createStream(replicas int) (leader string) {
	conn := l.connect()
	defer conn.Close()
	js, err := jetstream.New(conn)
	l.Must(err)
	leader = l.addr
	l.await("the stream is ready", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second) // A cluster without a leader does not answer.
		defer cancel()
		stream, err := js.CreateStream(ctx, jetstream.StreamConfig{
			Name: queueName, Subjects: []string{keyPrefix + ">"}, Storage: jetstream.FileStorage, Replicas: replicas,
		})
		if err != nil || replicas == 1 {
			return err
		}
		info, err := stream.Info(ctx)
		if err != nil {
			return err
		}
		if !allCurrent(info.Cluster, replicas) {
			return errors.New("not all its replicas are current")
		}
		leader = info.Cluster.Leader
		return nil
	})
	return leader
}

func allCurrent(cluster *jetstream.ClusterInfo, replicas int) bool {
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
	key, id := l.label()
	if l.js == nil {
		return l.conn.Publish(l.names[key], payload)
	}
	options := []jetstream.PublishOpt{jetstream.WithStallWait(timeout)}
	if id != "" {
		options = append(options, jetstream.WithMsgID(id))
	}
	// The library keeps the payload until it is confirmed.
	_, err := l.js.PublishAsync(l.names[key], bytes.Clone(payload), options...)
	return err
}

func (l *natsLibrary) flush(ctx context.Context) error {
	if l.js == nil {
		return l.conn.FlushWithContext(ctx)
	}
	select {
	case <-l.js.PublishAsyncComplete():
		l.refusal.record(true, nil) // An earlier refusal still counts.
	case <-ctx.Done():
	}
	return l.refusal.wait(ctx)
}

func (l *natsLibrary) subscribe(verify check) func() {
	conn, end := l.connect(), newCheckResult()
	sub, err := conn.Subscribe(keyPrefix+">", func(m *nats.Msg) { end.record(verify(m.Data)) })
	l.Must(err)
	l.Must(errors.Join(sub.SetPendingLimits(unlimited, unlimited), conn.FlushWithContext(l.Context())))
	return func() { l.Must(end.wait(l.Context())) }
}

func (l *natsLibrary) replay(verify check) {
	consumer, err := l.js.OrderedConsumer(l.Context(), queueName, jetstream.OrderedConsumerConfig{})
	l.Must(err)
	l.consume(consumer, func(m jetstream.Msg) (bool, error) { return verify(m.Data()) })
}

func (l *natsLibrary) work(verify check) {
	consumer, err := l.js.CreateConsumer(l.Context(), queueName, jetstream.ConsumerConfig{
		Durable: queueName, AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: unlimited,
	})
	l.Must(err)
	l.consume(consumer, func(m jetstream.Msg) (bool, error) {
		done, err := verify(m.Data())
		return done, errors.Join(err, m.Ack())
	})
	l.await("the server has the acks", func(ctx context.Context) error {
		info, err := consumer.Info(ctx)
		if err == nil && info.NumAckPending > 0 {
			err = fmt.Errorf("%d are missing", info.NumAckPending)
		}
		return err
	})
}

func (l *natsLibrary) consume(consumer jetstream.Consumer, handle func(jetstream.Msg) (done bool, err error)) {
	end := newCheckResult()
	consuming, err := consumer.Consume(func(m jetstream.Msg) { end.record(handle(m)) }, jetstream.PullMaxMessages(fetchSize))
	l.Must(err)
	defer consuming.Stop()
	l.Must(end.wait(l.Context()))
}

// checkAcks has nothing left to do: work ends by asking the server.
func (l *natsLibrary) checkAcks(context.Context) error { return nil }
