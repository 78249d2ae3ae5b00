package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/shirou/gopsutil/v4/disk"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

const (
	bigQueue = "big"
	// A message has 1 kB, so there are perMB of them in a megabyte.
	bigPayload, perMB = 1000, 1000
	// readRSSEvery is in messages.
	readRSSEvery = 25 * perMB
	// beforeCrash is just short of what brings a checkpoint about, so a start has the most to redo.
	beforeCrash  = 30 * perMB
	restartLimit = 5 // seconds
)

// growingLog is a durable queue whose messages hold their own numbers.
type growingLog struct {
	host   *roqd
	client *client.Client
	length int     // in messages
	peak   float64 // the highest RSS since takePeak, in MB
}

// bigLog fills a log of size MB, restarts its host both ways, and replays the last tenth.
func bigLog(ctx context.Context, r *rig, size int) (figures, error) {
	l, err := newGrowingLog(ctx, r, int64(size)*1e6)
	if err != nil {
		return nil, err
	}
	began, tenth := time.Now(), size*perMB/10
	if err := l.grow(ctx, tenth); err != nil {
		return nil, err
	}
	early := l.takePeak()
	found := figures{{name: "RSS, filling the first tenth", value: early, unit: "MB"}}
	notePeak := func(name string) { // the collector's timing alone moves a peak by half
		found = append(found, figure{name: "RSS, " + name, value: l.takePeak(), unit: "MB", limit: 2 * early})
	}
	if err := l.grow(ctx, 8*tenth); err != nil {
		return found, err
	}
	late, err := l.end(ctx)
	if err != nil {
		return found, err
	}
	if err := l.grow(ctx, tenth); err != nil {
		return found, err
	}
	notePeak("filling the rest")
	found = append(found, figure{name: "fill", value: float64(size) / time.Since(began).Seconds(), unit: "MB/s"})

	for _, way := range []struct {
		name string
		end  func() error
	}{{"SIGTERM", l.host.stop}, {"kill -9", l.host.kill}} {
		took, err := l.restart(ctx, way.end)
		if err != nil {
			return found, fmt.Errorf("restarting after %s: %w", way.name, err)
		}
		found = append(found, figure{name: way.name + " until a confirm", value: took.Seconds(), unit: "s", limit: restartLimit})
		notePeak("restarted after " + way.name)
	}

	began = time.Now()
	err = l.replay(ctx, late, 9*tenth)
	found = append(found, figure{name: "replay", value: float64(l.length-9*tenth) / perMB / time.Since(began).Seconds(), unit: "MB/s"})
	notePeak("replaying")
	return found, err
}

func newGrowingLog(ctx context.Context, r *rig, bytes int64) (*growingLog, error) {
	room := bytes + bytes/5 + 2e9 // for the framing, and roqd's reserve
	if usage, err := disk.UsageWithContext(ctx, r.dir); err != nil {
		return nil, err
	} else if int64(usage.Free) < room {
		return nil, fmt.Errorf("%s has %d MB free, and this needs %d: set TMPDIR to a larger disk", r.dir, usage.Free/1e6, room/1e6)
	}
	host, err := r.start(ctx)
	if err != nil {
		return nil, err
	}
	c, err := r.connect(ctx)
	if err != nil {
		return nil, err
	}
	config := client.QueueConfig{Name: bigQueue, NoPlainPorts: true, Storage: &bsonproto.Storage{MaxBytes: room}}
	return &growingLog{host: host, client: c}, c.CreateQueue(ctx, config)
}

// grow returns when so many more messages are confirmed.
func (l *growingLog) grow(ctx context.Context, messages int) (err error) {
	pub, err := l.client.Publisher(ctx, bigQueue)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, pub.Close()) }()
	key, payload := []byte("key"), make([]byte, bigPayload)
	for range messages {
		binary.BigEndian.PutUint64(payload, uint64(l.length))
		err := pub.Publish(ctx, key, payload)
		if l.length++; err == nil && l.length%readRSSEvery == 0 {
			err = l.readRSS(ctx)
		}
		if err != nil {
			return err
		}
	}
	return errors.Join(pub.Flush(ctx), l.readRSS(ctx))
}

func (l *growingLog) end(ctx context.Context) (client.Position, error) {
	sub, err := l.client.Subscribe(ctx, bigQueue)
	if err != nil {
		return client.Position{}, err
	}
	return sub.Position(), sub.Close()
}

// restart returns the time from the signal until the next process has confirmed a message.
func (l *growingLog) restart(ctx context.Context, end func() error) (time.Duration, error) {
	if err := l.grow(ctx, beforeCrash); err != nil {
		return 0, err
	}
	l.takePeak() // it was the old process's
	began := time.Now()
	if err := end(); err != nil {
		return 0, err
	}
	if err := l.host.launch(ctx); err != nil {
		return 0, err
	}
	err := l.grow(ctx, 1)
	return time.Since(began), err
}

// replay checks that from leads to the message numbered next, and to each after it.
func (l *growingLog) replay(ctx context.Context, from client.Position, next int) (err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	sub, err := l.client.SubscribeWith(ctx, client.SubscriberConfig{Queue: bigQueue, From: from})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sub.Close()) }()
	for m, err := range sub.Messages(ctx) {
		if err != nil {
			return err
		}
		if got := binary.BigEndian.Uint64(m.Payload); got != uint64(next) {
			return fmt.Errorf("replayed message %d in place of %d", got, next)
		}
		if next++; next%readRSSEvery == 0 || next == l.length {
			if err := l.readRSS(ctx); err != nil || next == l.length {
				return err
			}
		}
	}
	return fmt.Errorf("the replay ended at message %d of %d", next, l.length)
}

func (l *growingLog) readRSS(ctx context.Context) error {
	m, err := l.host.metrics(ctx)
	l.peak = max(l.peak, m["process_resident_memory_bytes"]/1e6)
	return err
}

func (l *growingLog) takePeak() float64 {
	peak := l.peak
	l.peak = 0
	return peak
}
