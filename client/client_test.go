package client

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/server"
	"github.com/roq-go/roq/internal/transport/address"
)

// scriptedLookup is a lookup port that answers every request for a queue with the latest reply set.
type scriptedLookup struct {
	*server.Listener
	reply atomic.Pointer[bsonproto.QueueReply]
}

func connectToScript(t *testing.T) (*Client, *scriptedLookup) {
	t.Helper()
	gcm := &scriptedLookup{}
	gcm.reply.Store(&bsonproto.QueueReply{})
	answer := func(context.Context, []byte) []byte { return bsonproto.Marshal(gcm.reply.Load()) }
	server := server.New(server.DefaultLimits(), slog.New(slog.DiscardHandler))
	var err error
	gcm.Listener, err = server.Listen("127.0.0.1:0", server.Answering("lookup", answer, nil, nil))
	if err != nil {
		t.Fatal(err)
	}
	gcm.Start()
	t.Cleanup(gcm.Close)
	c, err := Connect(t.Context(), address.Join("127.0.0.1", gcm.Port()))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() }) // the test that cares has checked it
	return c, gcm
}

func TestCacheOutlastsTheGCM(t *testing.T) {
	t.Parallel()
	c, gcm := connectToScript(t)
	wantRevision := func(want int64) {
		t.Helper()
		if queue, err := c.lookupOrCached(t.Context(), "q"); err != nil || queue.Revision != want {
			t.Fatalf("got revision %d and error %v, want revision %d", queue.Revision, err, want)
		}
	}
	gcm.reply.Store(&bsonproto.QueueReply{Queue: Queue{Name: "q", ID: "old", Revision: 50}})
	wantRevision(50)
	gcm.reply.Store(&bsonproto.QueueReply{Queue: Queue{Name: "q", ID: "new", Revision: 5}})
	wantRevision(5)
	gcm.reply.Store(&bsonproto.QueueReply{Reply: bsonproto.Failf(ReasonUnavailable, "later").Reply()})
	wantRevision(5)

	gcm.Close()
	c.queues.put(Queue{Name: "q", ID: "new", Revision: 7})
	c.queues.put(Queue{Name: "q", ID: "new", Revision: 6})
	if _, err := c.Queue(t.Context(), "q"); !errors.Is(err, ErrNoGCM) {
		t.Fatalf("Queue without a GCM returned %v", err)
	}
	wantRevision(7)

	addr := address.Join("127.0.0.1", gcm.Port())
	if _, err := Connect(t.Context(), addr); !errors.Is(err, ErrNoGCM) || !strings.Contains(err.Error(), addr) {
		t.Fatalf("Connect without a GCM returned %v", err)
	}
}

func TestCacheForgetsARemovedQueue(t *testing.T) {
	t.Parallel()
	c, gcm := connectToScript(t)
	c.queues.put(Queue{Name: "q", Revision: 1})
	gcm.reply.Store(&bsonproto.QueueReply{Reply: bsonproto.NoQueue().Reply()})
	if _, err := c.lookupOrCached(t.Context(), "q"); !errors.Is(err, ErrNoQueue) {
		t.Fatalf("got %v", err)
	}
	gcm.Close()
	if _, err := c.lookupOrCached(t.Context(), "q"); !errors.Is(err, ErrNoGCM) {
		t.Fatalf("got %v", err)
	}
}

func TestCloseRunsClosersWhileLookupsStillWork(t *testing.T) {
	t.Parallel()
	c, _ := connectToScript(t)
	inDoubt := errors.New("in doubt")
	var remove func()
	remove, err := c.addCloser(func() error {
		remove()
		if _, err := c.lookup(t.Context(), c.gcms.Lookup, "q", 0); err != nil {
			t.Errorf("a lookup during Close: %v", err)
		}
		return inDoubt
	})
	if err != nil {
		t.Fatal(err)
	}
	leave, err := c.addCloser(func() error {
		t.Error("an removed closer ran")
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	leave()

	if err := c.Close(); !errors.Is(err, inDoubt) {
		t.Errorf("Close returned %v", err)
	}
	if _, err := c.addCloser(c.Close); !errors.Is(err, ErrClosed) {
		t.Errorf("addCloser after Close returned %v", err)
	}
	if _, err := c.Hosts(t.Context()); !errors.Is(err, ErrClosed) {
		t.Errorf("Hosts after Close returned %v", err)
	}
}
