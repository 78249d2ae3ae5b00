package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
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
	options []nats.Option
	conn    *nats.Conn
	js      jetstream.JetStream        // nil for core NATS
	batch   jetstreamext.FastPublisher // nil unless the setup is batched
	header  nats.Header
	refusal checkResult
}

func openNATS(t *turn, s setup) *natsLibrary {
	l := &natsLibrary{turn: t, labeller: newLabeller(s), refusal: newCheckResult(), header: nats.Header{}}
	l.options = []nats.Option{nats.NoReconnect(), nats.Timeout(timeout)}
	for name, value := range threeHeaders {
		l.header.Set(name, value)
	}
	var config string
	if s.tls {
		config = l.makeCertificate()
	}
	l.addr = t.startNATS(s.replicas, config)[0]
	if s.replicas == transient {
		l.conn = l.connect()
		return l
	}
	l.addr = l.createStream(s.replicas)
	l.js = l.connectJetStream()
	if s.batched {
		var err error
		l.batch, err = jetstreamext.NewFastPublisher(l.js, jetstreamext.FastPublishFlowControl{Flow: fetchSize, MaxOutstandingAcks: 4, AckTimeout: timeout},
			jetstreamext.WithFastPublisherErrorHandler(func(err error) { l.refusal.record(false, err) }))
		t.Must(err)
	}
	return l
}

// makeCertificate has the clients trust a certificate, and returns the server's configuration for it.
func (l *natsLibrary) makeCertificate() string {
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	l.Must(err)
	path := filepath.Join(l.TempDir(), "server.pem")
	l.Must(os.WriteFile(path, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
	roots := x509.NewCertPool()
	roots.AddCert(lender.Certificate())
	l.options = append(l.options, nats.Secure(&tls.Config{RootCAs: roots, ServerName: lender.Certificate().DNSNames[0], MinVersion: tls.VersionTLS13}))
	return fmt.Sprintf("tls { cert_file: %[1]q, key_file: %[1]q }\n", path)
}

func (l *natsLibrary) connect() *nats.Conn {
	conn, err := nats.Connect(l.addr, l.options...)
	l.Must(err)
	l.Cleanup(conn.Close)
	return conn
}

func (l *natsLibrary) connectJetStream() jetstream.JetStream {
	js, err := jetstream.New(l.connect(), jetstream.WithPublishAsyncMaxPending(publishWindow),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *nats.Msg, err error) { l.refusal.record(false, err) }))
	l.Must(err)
	return js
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
			AllowBatchPublish: l.batched,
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
	switch {
	case l.headers:
		return l.conn.PublishMsg(&nats.Msg{Subject: l.names[key], Header: l.header, Data: payload})
	case l.js == nil:
		return l.conn.Publish(l.names[key], payload)
	case l.batched:
		_, err := l.batch.Add(l.names[key], payload)
		return err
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
	if l.batched {
		if _, err := l.batch.Close(ctx); err != nil {
			return err
		}
	}
	select {
	case <-l.js.PublishAsyncComplete():
		l.refusal.record(true, nil) // An earlier refusal still counts.
	case <-ctx.Done():
	}
	return l.refusal.wait(ctx)
}

func (l *natsLibrary) sender() send {
	js := l.js
	if l.separate {
		js = l.connectJetStream()
	}
	return func(ctx context.Context, payload []byte) error {
		_, err := js.Publish(ctx, l.names[0], payload)
		return err
	}
}

func (l *natsLibrary) subscribe(verify check) func() {
	conn, end := l.connect(), newCheckResult()
	sub, err := conn.Subscribe(keyPrefix+">", func(m *nats.Msg) {
		if l.headers && m.Header.Get("tenant") != threeHeaders["tenant"] {
			end.record(false, errLostHeader)
		}
		end.record(verify(m.Data))
	})
	l.Must(err)
	l.Must(errors.Join(sub.SetPendingLimits(unlimited, unlimited), conn.FlushWithContext(l.Context())))
	return func() { l.Must(end.wait(l.Context())) }
}

func (l *natsLibrary) replay(verify check) {
	consumer, err := l.js.OrderedConsumer(l.Context(), queueName, jetstream.OrderedConsumerConfig{})
	l.Must(err)
	l.consume(consumer, func(m jetstream.Msg) (bool, error) { return verify(m.Data()) }, jetstream.PullMaxMessages(fetchSize))()
}

func (l *natsLibrary) work(verify check) func() {
	config, options := jetstream.ConsumerConfig{Durable: queueName, AckPolicy: jetstream.AckExplicitPolicy}, []jetstream.PullConsumeOpt{}
	if l.concurrency == floodConcurrency {
		config.MaxAckPending, options = unlimited, append(options, jetstream.PullMaxMessages(fetchSize))
	}
	consumer, err := l.connectJetStream().CreateConsumer(l.Context(), queueName, config)
	l.Must(err)
	wait := l.consume(consumer, func(m jetstream.Msg) (bool, error) {
		done, err := verify(m.Data())
		return done, errors.Join(err, m.Ack())
	}, options...)
	return func() {
		wait()
		l.await("the server has the acks", func(ctx context.Context) error {
			info, err := consumer.Info(ctx)
			if err == nil && info.NumAckPending > 0 {
				err = fmt.Errorf("%d are missing", info.NumAckPending)
			}
			return err
		})
	}
}

func (l *natsLibrary) consume(consumer jetstream.Consumer, handle func(jetstream.Msg) (done bool, err error), options ...jetstream.PullConsumeOpt) (wait func()) {
	end := newCheckResult()
	consuming, err := consumer.Consume(func(m jetstream.Msg) { end.record(handle(m)) }, options...)
	l.Must(err)
	return func() {
		defer consuming.Stop()
		l.Must(end.wait(l.Context()))
	}
}

func (l *natsLibrary) echo() {
	conn := l.connect()
	_, err := conn.Subscribe(l.names[0], func(m *nats.Msg) { l.Must(m.Respond(m.Data)) })
	l.Must(errors.Join(err, conn.FlushWithContext(l.Context())))
}

func (l *natsLibrary) call(ctx context.Context, payload []byte) ([]byte, error) {
	answer, err := l.conn.RequestWithContext(ctx, l.names[0], payload)
	if err != nil {
		return nil, err
	}
	return answer.Data, nil
}

// checkAcks has nothing left to do: work ends by asking the server.
func (l *natsLibrary) checkAcks(context.Context) error { return nil }
