package main

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

const (
	bigQueue = "big"
	// A message has 1 kB, so there are perMB of them in a megabyte.
	bigPayload, perMB = 1000, 1000
	// readRSSEvery is the number of messages between two readings of the RSS.
	readRSSEvery = 25 * perMB
	// beforeCrash is just too few messages to cause a checkpoint, so a start has the most to redo.
	beforeCrash  = 30 * perMB
	restartLimit = 5 // seconds
)

// growingLog is a durable queue whose messages hold their own numbers.
type growingLog struct {
	*rig
	length int     // in messages
	peak   float64 // the highest RSS since resetPeak, in MB
}

// bigLog fills a log of size MB, restarts its host both ways, and replays the last tenth.
func bigLog(r *rig, size int) {
	l := newGrowingLog(r, int64(size)*1e6)
	began, tenth := time.Now(), size*perMB/10
	l.grow(tenth)
	early := l.resetPeak()
	r.report(figure{name: "RSS, filling the first tenth", value: early, unit: "MB"})
	reportPeak := func(name string) { // The garbage collector's timing alone moves a peak by half.
		r.report(figure{name: "RSS, " + name, value: l.resetPeak(), unit: "MB", limit: 2 * early})
	}
	l.grow(8 * tenth)
	sub := r.subscriber(bigQueue)
	lastTenth := sub.Position()
	r.Must(sub.Close())
	l.grow(tenth)
	reportPeak("filling the rest")
	r.report(figure{name: "fill", value: float64(size) / time.Since(began).Seconds(), unit: "MB/s"})

	restart := func(signal string, end func()) {
		l.grow(beforeCrash)
		l.resetPeak() // That peak was the old process's.
		began := time.Now()
		end()
		r.host.Start()
		l.grow(1)
		r.report(figure{name: signal + " until a confirm", value: time.Since(began).Seconds(), unit: "s", limit: restartLimit})
		reportPeak("restarted after " + signal)
	}
	restart("SIGTERM", r.host.Stop)
	restart("kill -9", r.host.Kill)

	began = time.Now()
	l.replay(lastTenth, 9*tenth)
	r.report(figure{name: "replay", value: float64(l.length-9*tenth) / perMB / time.Since(began).Seconds(), unit: "MB/s"})
	reportPeak("replaying")
}

func newGrowingLog(r *rig, bytes int64) *growingLog {
	room := bytes + bytes/5 + 2e9 // The framing and roqd's reserve need room too.
	r.needDisk(room)
	r.start(1, inTheClear)
	r.createQueue(client.QueueConfig{Name: bigQueue, NoPlainPorts: true, Storage: &bsonproto.Storage{MaxBytes: room}})
	return &growingLog{rig: r}
}

// grow returns when so many more messages are confirmed.
func (l *growingLog) grow(messages int) {
	ctx, pub := l.Context(), l.publisher(bigQueue)
	key, payload := []byte("key"), make([]byte, bigPayload)
	for range messages {
		binary.BigEndian.PutUint64(payload, uint64(l.length))
		l.Must(pub.Publish(ctx, key, payload))
		l.length++
		if l.length%readRSSEvery == 0 {
			l.readRSS()
		}
	}
	l.Must(pub.Flush(ctx))
	l.readRSS()
	l.Must(pub.Close())
}

// replay checks that from leads to the message numbered next, and to each after it.
func (l *growingLog) replay(from client.Position, next int) {
	ctx, cancel := context.WithTimeout(l.Context(), timeout)
	defer cancel()
	for m, err := range l.subscriberFrom(bigQueue, from).Messages(ctx) {
		l.Must(err)
		if numberOf(m.Payload) != next {
			l.Fatalf("replayed message %d in place of %d", numberOf(m.Payload), next)
		}
		next++
		if next%readRSSEvery == 0 || next == l.length {
			l.readRSS()
		}
		if next == l.length {
			return
		}
	}
	l.Fatalf("the replay ended at message %d of %d", next, l.length)
}

func (l *growingLog) readRSS() { l.peak = max(l.peak, l.metrics(l.host)[rssMetric]/1e6) }

// resetPeak returns the peak so far, and begins a new one.
func (l *growingLog) resetPeak() float64 {
	peak := l.peak
	l.peak = 0
	return peak
}
