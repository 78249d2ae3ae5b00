package zmtp

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"
)

var rawPing = rawFrame(4, "\x04PING\x00\x00")

// heldReader returns a port that reads nothing until release is called, and then reports each message.
func heldReader(t *testing.T, s *testServer) (_ *Listener, release func(), messages <-chan string) {
	t.Helper()
	released, release := context.WithCancel(t.Context())
	got := make(chan string, 64)
	return s.start(t, Service{Peers: Publishers, Serve: func(_ context.Context, c *Conn) error {
		<-released.Done()
		for {
			frames, err := c.Receive(8 << 20)
			if errors.Is(err, ErrTooLarge) {
				frames, err = c.SkipMessage()
			}
			if err != nil {
				return err
			}
			var message []string
			for _, frame := range frames {
				message = append(message, string(frame))
			}
			got <- strings.Join(message, "|")
		}
	}}), release, got
}

func expectReported(t *testing.T, messages <-chan string, want string) {
	t.Helper()
	select {
	case got := <-messages:
		if got != want {
			t.Fatalf("got %.40q (%d bytes), want %.40q (%d bytes)", got, len(got), want, len(want))
		}
	case <-time.After(patience):
		t.Fatalf("%.40q did not arrive", want)
	}
}

func TestOnlyAPeerThatPingsGetsPongsWhileItIsHeld(t *testing.T) {
	t.Parallel()
	s := newTestServer(DefaultLimits())
	l, release, messages := heldReader(t, s)
	large := string(noise(1, 3<<20))
	quiet, pinging := join(t, l, "PUSH", "PULL"), join(t, l, "PUSH", "PULL")
	quiet.send(rawMessage("k", large))
	must(t, quiet.CloseWrite())
	pinging.send(rawMessage("k", large) + rawPing)
	for range 3 {
		pinging.expect(rawFrame(4, "\x04PONG"))
	}
	release()
	expectReported(t, messages, "k|"+large)
	expectReported(t, messages, "k|"+large)
	if unasked, err := io.ReadAll(quiet); err != nil || len(unasked) > 0 {
		t.Errorf("a peer without heartbeats got %q, %v", unasked, err)
	}
	l.Close()
	for _, pool := range s.Memory().Usage() {
		if pool.Bytes != 0 {
			t.Errorf("%d bytes of %s are still counted", pool.Bytes, pool.Name)
		}
	}
}

func TestHeartbeatsMayComeBetweenFrames(t *testing.T) {
	t.Parallel()
	l, release, messages := heldReader(t, newTestServer(DefaultLimits()))
	release()
	p := join(t, l, "PUSH", "PULL")
	pong := rawFrame(4, "\x04PONG")
	for _, first := range []string{"", "k", string(noise(2, restingSize-1)), string(noise(3, 2*ChunkSize))} {
		p.send(rawFrame(1, first) + rawPing[:4])
		p.send(rawPing[4:])
		p.expect(pong)
		p.send(pong + rawFrame(1, "id") + pong + rawFrame(0, "x"))
		expectReported(t, messages, first+"|id|x")
	}
	p.send(rawFrame(1, strings.Repeat("k", 9<<20)) + rawPing + rawFrame(0, "x") + rawMessage("next"))
	expectReported(t, messages, strings.Repeat("k", 256)+"|x")
	expectReported(t, messages, "next")
}

func TestAPingIsFoundWhereverTheReadsAreCut(t *testing.T) {
	t.Parallel()
	for stream, want := range map[string]bool{
		rawMessage("some", "bytes") + rawPing + rawMessage("more"): true,
		rawMessage("\x04PING", "a \x04PING"):                       false,
	} {
		for size := 1; size <= len(stream); size++ {
			var a readAhead
			for at := 0; at < len(stream); at += size {
				a.search([]byte(stream[at:min(at+size, len(stream))]))
			}
			if a.pinged.Load() != want {
				t.Errorf("in reads of %d bytes, %q has a PING: %v", size, stream, !want)
			}
		}
	}
}
