package server

import (
	"testing"

	"github.com/roq-go/roq/internal/testkit/rawzmtp"
)

func (b *Broadcast) hasSubscribers() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.filter.Matches([]byte("abc"))
}

func subscribe(t *testing.T, l *Listener, prefix string) rawPeer {
	t.Helper()
	p := join(t, l, "SUB", "PUB")
	p.Send(rawzmtp.Message("\x01" + prefix))
	p.sync()
	return p
}

func TestSubscriptionsAreASetInBothEncodings(t *testing.T) {
	t.Parallel()
	b := new(Broadcast)
	p := join(t, newTestServer(DefaultLimits()).start(t, b.Service("news")), "XSUB", "PUB")
	for i, step := range []struct {
		wire       string
		subscribed bool
	}{
		{rawzmtp.Message("\x00a"), false},
		{rawzmtp.Message("\x01a"), true},
		{rawzmtp.Frame(4, "\x09SUBSCRIBEa"), true},
		{rawzmtp.Message("\x00a"), false},
		{rawzmtp.Message("\x01a"), true},
		{rawzmtp.Frame(4, "\x06CANCELa"), false},
		{rawzmtp.Message("\x02a") + rawzmtp.Message("") + rawzmtp.Message("\x01a", "more"), false},
		{rawzmtp.Frame(4, "\x09SUBSCRIBEa"), true},
	} {
		p.Send(step.wire)
		p.sync()
		b.Publish([]byte("abc"))
		if step.subscribed {
			p.Expect(rawzmtp.Message("abc"))
		}
		p.sync()
		if b.hasSubscribers() != step.subscribed {
			t.Fatalf("step %d: hasSubscribers is not %v", i, step.subscribed)
		}
	}
	must(t, p.Close())
	eventually(t, "the subscriber to be forgotten", func() bool { return !b.hasSubscribers() })
}

func TestBroadcastSendsTheLatestThenWhatMatches(t *testing.T) {
	t.Parallel()
	b := &Broadcast{Latest: func() [][][]byte {
		return [][][]byte{{[]byte("us.old")}, {[]byte("eu.old"), []byte("body")}}
	}}
	p := join(t, newTestServer(DefaultLimits()).start(t, b.Service("news")), "SUB", "PUB")
	p.Send(rawzmtp.Message("\x01eu.") + rawzmtp.Message("\x01eu.") + rawzmtp.Message("\x01eu.paris"))
	p.Expect(rawzmtp.Message("eu.old", "body"))
	p.sync()
	for _, key := range []string{"eu", "eu.paris", "us.reno", "eu."} {
		b.Publish([]byte(key), []byte("new"))
	}
	p.Expect(rawzmtp.Message("eu.paris", "new") + rawzmtp.Message("eu.", "new"))
	p.sync()
}

func TestAStuckSubscriberIsDroppedAndHoldsNobody(t *testing.T) {
	t.Parallel()
	for _, total := range []int64{DefaultLimits().PendingTotal, 2 << 20} {
		limits := DefaultLimits()
		limits.PendingTotal = total
		s, b := newTestServer(limits), new(Broadcast)
		l := s.start(t, b.Service("news"))
		stuck, healthy := subscribe(t, l, ""), subscribe(t, l, "")
		const rounds, size = 256, 128 << 10
		for i := range rounds {
			body := noise(byte(i), size)
			b.Publish(body)
			healthy.Expect(rawzmtp.Message(string(body)))
			if held := s.Pending(); held > min(total, 8<<20)+4*size {
				t.Fatalf("%d bytes are pending, with a total limit of %d", held, total)
			}
		}
		if got := len(stuck.rest()); got >= rounds*size {
			t.Errorf("the stuck subscriber got all %d bytes", got)
		}
		eventually(t, "an empty budget", func() bool { return s.Pending() == 0 })
	}
}
