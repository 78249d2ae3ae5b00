package server

import "testing"

func (b *Broadcast) hasSubscribers() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.filter.Matches([]byte("abc"))
}

func subscribe(t *testing.T, l *Listener, prefix string) rawPeer {
	t.Helper()
	p := join(t, l, "SUB", "PUB")
	p.send(rawMessage("\x01" + prefix))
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
		{rawMessage("\x00a"), false},
		{rawMessage("\x01a"), true},
		{rawFrame(4, "\x09SUBSCRIBEa"), true},
		{rawMessage("\x00a"), false},
		{rawMessage("\x01a"), true},
		{rawFrame(4, "\x06CANCELa"), false},
		{rawMessage("\x02a") + rawMessage("") + rawMessage("\x01a", "more"), false},
		{rawFrame(4, "\x09SUBSCRIBEa"), true},
	} {
		p.send(step.wire)
		p.sync()
		b.Publish([]byte("abc"))
		if step.subscribed {
			p.expect(rawMessage("abc"))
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
	p.send(rawMessage("\x01eu.") + rawMessage("\x01eu.") + rawMessage("\x01eu.paris"))
	p.expect(rawMessage("eu.old", "body"))
	p.sync()
	for _, key := range []string{"eu", "eu.paris", "us.reno", "eu."} {
		b.Publish([]byte(key), []byte("new"))
	}
	p.expect(rawMessage("eu.paris", "new") + rawMessage("eu.", "new"))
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
			healthy.expect(rawMessage(string(body)))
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
