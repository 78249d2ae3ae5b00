package client

import (
	"errors"
	"iter"
	"log/slog"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/address"
)

func bsonFrames(docs ...any) (frames [][]byte) {
	for _, doc := range docs {
		frames = append(frames, bsonproto.Marshal(doc))
	}
	return frames
}

// broadcastKPIs starts a port that sends messages to each subscriber, and has gcm point at it.
func broadcastKPIs(t *testing.T, gcm *scriptedLookup, messages ...[][]byte) *server.Listener {
	t.Helper()
	broadcast := &server.Broadcast{Latest: func() [][][]byte { return messages }}
	listener, err := server.New(server.DefaultLimits(), slog.New(slog.DiscardHandler)).Listen("127.0.0.1:0", broadcast.Service("KPI"))
	if err != nil {
		t.Fatal(err)
	}
	listener.Start()
	t.Cleanup(listener.Close)
	gcm.reply.Store(&bsonproto.QueueReply{Queue: Queue{
		Name: "q", Running: true, PlainPorts: true, Monitor: address.Join("127.0.0.1", listener.Port()),
	}})
	return listener
}

func TestWatchKPIsParsesAndFollowsTheMonitor(t *testing.T) {
	t.Parallel()
	c, gcm := connectToScript(t)
	next, stop := iter.Pull2(c.WatchKPIs(t.Context(), "q"))
	defer stop()
	want := func(want KPI) {
		t.Helper()
		if got, err, _ := next(); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v %+v %+v and error %v", got.Queue, got.Exchange, got.Subscriber, err)
		}
	}
	wantError := func() {
		t.Helper()
		if got, err, _ := next(); err == nil {
			t.Fatalf("got %+v, want an error", got)
		}
	}

	first := broadcastKPIs(t, gcm,
		bsonFrames(bsonproto.Header{Cmd: 99}),
		bsonFrames(bsonproto.QueueKPI{Cmd: 23, Queue: "q:5500", Exchanges: "many"}),
		bsonFrames(bsonproto.ExchangeIDKPI{Cmd: 20}),
		bsonFrames(bsonproto.QueueKPI{Cmd: 23, Queue: "q:5500", Exchanges: "2", Producers: "3", Throughput: "5000000000"}))
	wantError()
	wantError()
	want(KPI{Queue: &QueueKPI{Name: "q", Exchanges: 2, Publishers: 3, Bytes: 5e9}})

	first.Close()
	wantError()
	second := broadcastKPIs(t, gcm,
		bsonFrames(bsonproto.ExchangeIDKPI{Cmd: 20, Exchange: "XChange 1", Queue: "q"},
			bsonproto.ExchangeCountsKPI{Cmd: 21, Minute: "4", TotalProcessed: "30", Processed: "10", TotalThroughput: "200", Throughput: "100", Producers: "1"},
			bsonproto.ExchangeHostKPI{Cmd: 22, CPU: "0.25", Memory: "17"}),
		bsonFrames(bsonproto.SubscriberKPI{Cmd: 31, Minute: "4", TotalReceived: "9", Received: "8", Subscriber: "a,b", MeanLatency: "1.5"}))
	want(KPI{Exchange: &ExchangeKPI{
		ID: "XChange 1", Queue: "q", Period: 4, Publishers: 1,
		Messages: 10, TotalMessages: 30, Bytes: 100, TotalBytes: 300, LoadAverage: 0.25, MemoryMiB: 17,
	}})
	want(KPI{Subscriber: &SubscriberKPI{ID: "a,b", Period: 4, Received: 8, TotalReceived: 9, MeanLatency: 1500 * time.Microsecond}})

	second.Close()
	wantError()
	gcm.reply.Store(&bsonproto.QueueReply{Reply: bsonproto.NoQueue().Reply()})
	if _, err, _ := next(); !errors.Is(err, ErrNoQueue) {
		t.Fatalf("got %v, want ErrNoQueue", err)
	}
	if _, err, more := next(); more {
		t.Fatalf("the watch went on with %v", err)
	}
}

func TestCloseEndsAWatch(t *testing.T) {
	t.Parallel()
	c, gcm := connectToScript(t)
	broadcastKPIs(t, gcm, bsonFrames(bsonproto.QueueKPI{Cmd: 23, Exchanges: "1", Producers: "0", Throughput: "0"}))
	for _, err := range c.WatchKPIs(t.Context(), "q") {
		if err := errors.Join(err, c.Close()); err != nil {
			t.Fatal(err)
		}
	}
}

func TestEventHistoryDropsOnlyRepeats(t *testing.T) {
	t.Parallel()
	var history eventHistory
	for i, step := range []struct {
		continued bool
		got, want []int64 // the events' times
	}{
		{false, []int64{5, 6}, []int64{5, 6}},
		{true, []int64{6, 7}, []int64{6, 7}},           // the same thing can happen twice
		{false, []int64{5, 6, 6, 6, 8}, []int64{6, 8}}, // a GCM that restarted, and forgot one
		{false, nil, nil},
		{false, []int64{8, 1}, []int64{1}}, // its clock went back
	} {
		reply := bsonproto.EventsReply{Continued: step.continued}
		for _, second := range step.got {
			reply.Events = append(reply.Events, Event{Time: time.Unix(second, 0), Kind: EventMove})
		}
		var fresh []int64
		for _, event := range history.advance(reply) {
			fresh = append(fresh, event.Time.Unix())
		}
		if !slices.Equal(fresh, step.want) {
			t.Errorf("reply %d: got %v, want %v", i, fresh, step.want)
		}
	}
}
