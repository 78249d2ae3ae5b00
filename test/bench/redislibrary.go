package main

import (
	"context"
	"errors"
	"net"
	"os/exec"

	"github.com/redis/go-redis/v9"

	"github.com/roq-go/roq/internal/testkit"
)

const (
	redisServer   = "redis-server"
	redisPipeline = 4096
	payloadField  = "p"
)

// redisStore is a stream that is synced before each answer.
type redisStore struct {
	*turn
	setup
	addr     string
	client   *redis.Client
	pipeline redis.Pipeliner
}

func openRedis(t *turn, s setup) *redisStore {
	l := &redisStore{turn: t, setup: s, addr: testkit.FreeAddrs(t, 1)[0]}
	host, port, err := net.SplitHostPort(l.addr)
	t.Must(err)
	t.brokers = append(t.brokers, testkit.Spawn(t, exec.Command(redisServer, "--bind", host, "--port", port, "--dir", t.TempDir(),
		"--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-percentage", "0", "--save", "")))
	t.dial(l.addr)
	l.client = l.connect(max(s.senders, 1))
	l.pipeline = l.client.Pipeline()
	return l
}

func (l *redisStore) connect(connections int) *redis.Client {
	c := redis.NewClient(&redis.Options{Addr: l.addr, PoolSize: connections, MinIdleConns: connections, MaxRetries: -1, ReadTimeout: timeout})
	l.Defer(c.Close)
	l.await("Redis answers", func(ctx context.Context) error { return c.Ping(ctx).Err() })
	return c
}

func addToStream(ctx context.Context, to redis.StreamCmdable, payload []byte) error {
	return to.XAdd(ctx, &redis.XAddArgs{Stream: queueName, Values: []any{payloadField, string(payload)}}).Err()
}

func (l *redisStore) publish(ctx context.Context, payload []byte) error {
	if err := addToStream(ctx, l.pipeline, payload); err != nil || l.pipeline.Len() < redisPipeline {
		return err
	}
	return l.flush(ctx)
}

func (l *redisStore) flush(ctx context.Context) error {
	_, err := l.pipeline.Exec(ctx)
	return err
}

func (l *redisStore) sender() send {
	var to redis.StreamCmdable = l.client
	switch {
	case l.separate:
		to = l.connect(1)
	case l.batched:
		shared, err := l.client.AutoPipeline()
		l.Must(err)
		l.Defer(shared.Close)
		to = shared
	}
	return func(ctx context.Context, payload []byte) error { return addToStream(ctx, to, payload) }
}

func (l *redisStore) replay(verify check) {
	for from := "-"; ; {
		entries, err := l.client.XRangeN(l.Context(), queueName, from, "+", fetchSize).Result()
		if err == nil && len(entries) == 0 {
			err = errors.New("the last message did not come")
		}
		l.Must(err)
		for _, entry := range entries {
			payload, _ := entry.Values[payloadField].(string) // Anything else fails the check.
			if done, err := verify([]byte(payload)); done || err != nil {
				l.Must(err)
				return
			}
		}
		from = "(" + entries[len(entries)-1].ID
	}
}
