package statmon

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

func queueWith(epochs ...int64) bsonproto.Queue {
	queue := bsonproto.Queue{Name: "q"}
	for _, epoch := range epochs {
		queue.Exchanges = append(queue.Exchanges, bsonproto.Exchange{ID: int(epoch), Epoch: epoch})
	}
	return queue
}

func totals(epoch, messages, bytes int64, publishers int) cluster.Report {
	return cluster.Report{
		Epoch: epoch, Load: cluster.Load{LoadAverage: 0.5, ProcessMiB: 20.4},
		Stats: bsonproto.ExchangeStats{
			ID: int(epoch), Publishers: publishers, Total: bsonproto.Traffic{MessagesIn: messages, BytesIn: bytes},
		},
	}
}

func exchangeLine(id, minute, totalProcessed, processed, totalThroughput, throughput, producers int) string {
	return fmt.Sprintf("CMD=20 X_ID=XChange %d QName=q | "+
		"CMD=21 Minute=%d TotalProcessed=%d Processed=%d TotalThroughput=%d Throughput=%d Producers=%d | CMD=22 CPU=0.50 MEMORY=20",
		id, minute, totalProcessed, processed, totalThroughput, throughput, producers)
}

// expect compares each message with one line. CMD must be an int32, and all else strings.
func expect(t *testing.T, messages []message, want ...string) {
	t.Helper()
	var got []string
	for _, m := range messages {
		var frames []string
		for _, frame := range m {
			fields, err := bson.Raw(frame).Elements()
			if err != nil {
				t.Fatal(err)
			}
			text := fmt.Sprintf("%s=%d", fields[0].Key(), fields[0].Value().Int32())
			for _, field := range fields[1:] {
				text += " " + field.Key() + "=" + field.Value().StringValue()
			}
			frames = append(frames, text)
		}
		got = append(got, strings.Join(frames, " | "))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestPeriods(t *testing.T) {
	t.Parallel()
	now := time.Unix(0, 0)
	c := newCollector(queueWith(1, 2), 5500, now)
	expect(t, c.latest(c.started), "CMD=23 QName=q:5500 XChanges=2 Producers=0 Throughput=0")

	c.record(totals(1, 4, 40, 1), now)
	c.record(totals(1, 10, 100, 2), now) // replaces the last
	c.record(totals(2, 1, 7, 1), now)
	c.record(totals(9, 99, 999, 9), now) // not one of the queue's
	expect(t, c.closePeriod(c.started), exchangeLine(1, 0, 10, 10, 0, 100, 2), exchangeLine(2, 0, 1, 1, 0, 7, 1),
		"CMD=23 QName=q:5500 XChanges=2 Producers=3 Throughput=107")

	c.record(totals(1, 15, 160, 2), now)
	c.record(totals(2, 3, 20, 0), now)
	c.queue = queueWith(1) // the second Exchange is in one more period
	expect(t, c.closePeriod(c.started), exchangeLine(1, 1, 15, 5, 100, 60, 2), exchangeLine(2, 1, 3, 2, 7, 13, 0),
		"CMD=23 QName=q:5500 XChanges=1 Producers=2 Throughput=73")

	idle := []string{exchangeLine(1, 2, 15, 0, 160, 0, 2), "CMD=23 QName=q:5500 XChanges=1 Producers=2 Throughput=0"}
	expect(t, c.closePeriod(c.started), idle...)
	expect(t, c.latest(c.started), idle...)
}

func TestAnOlderExchangesPastIsNotCountedAgain(t *testing.T) {
	t.Parallel()
	now := time.Unix(0, 0)
	c := newCollector(queueWith(1), 5500, now)
	old := totals(1, 1000, 9000, 1)
	old.Age = time.Hour
	c.record(old, now)
	c.record(totals(1, 1002, 9030, 1), now)
	expect(t, c.closePeriod(c.started), exchangeLine(1, 0, 1002, 2, 9000, 30, 1), "CMD=23 QName=q:5500 XChanges=1 Producers=1 Throughput=30")
}

func TestASubscribersLatestReportIsKeptForTwoPeriods(t *testing.T) {
	t.Parallel()
	c := newCollector(queueWith(), 5500, time.Unix(0, 0))
	expectKept := func(want ...string) {
		t.Helper()
		var got []string
		for _, m := range c.latest(c.started)[1:] {
			got = append(got, string(m[0]))
		}
		if !slices.Equal(got, want) {
			t.Fatalf("in period %d a newcomer gets %q, want %q", c.period, got, want)
		}
	}
	c.keepSubscriber("s", []byte("old"))
	c.closePeriod(c.started)
	c.keepSubscriber("s", []byte("new"))
	expectKept("new")
	c.closePeriod(c.started)
	expectKept("new")
	c.closePeriod(c.started)
	expectKept()
}

func TestFiguresThatAreMissingOrStaleAreUnknown(t *testing.T) {
	t.Parallel()
	now := time.Now()
	c := newCollector(queueWith(1, 2), 5500, now)
	c.record(totals(1, 10, 100, 2), now)
	if live := c.live(now); !live.Unknown || live.Exchanges[0].Unknown || !live.Exchanges[1].Unknown || live.Publishers != 2 {
		t.Errorf("with one report: %+v", live)
	}
	c.record(totals(2, 1, 7, 1), now.Add(staleAfter/2))
	if live := c.live(now.Add(staleAfter / 2)); live.Unknown || live.Publishers != 3 {
		t.Errorf("with both: %+v", live)
	}
	if live := c.live(now.Add(staleAfter)); !live.Exchanges[0].Unknown || live.Publishers != 1 {
		t.Errorf("after a silence: %+v", live)
	}
}
