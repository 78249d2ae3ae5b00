package zmtp

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/testkit/rawzmtp"
)

var rawPing = rawzmtp.Frame(4, "\x04PING\x00\x00")

// heldReader returns a peer whose connection is not read until held ends, and then reports each
// message. The channel is closed when the connection has been released.
func heldReader(held context.Context, t *testing.T, budget *BufferLimits) (rawzmtp.Peer, <-chan string) {
	t.Helper()
	socket, p := connect(t)
	c := Accept(socket, budget)
	c.SetProfile(Profile{In: budget.Memory.Pool(memory.Incoming), Out: budget.Memory.Pool(memory.Outgoing)})
	got := make(chan string, 64)
	go func() {
		defer close(got)
		defer c.Release()
		defer c.AnswerPings()()
		<-held.Done()
		for {
			frames, err := c.Receive(8 << 20)
			if errors.Is(err, ErrTooLarge) {
				frames, err = c.SkipMessage()
			}
			if err != nil {
				return
			}
			got <- string(bytes.Join(frames, []byte("|")))
		}
	}()
	return p, got
}

func expectReported(t *testing.T, messages <-chan string, want string) {
	t.Helper()
	select {
	case got := <-messages:
		if got != want {
			t.Fatalf("got %.40q (%d bytes), want %.40q (%d bytes)", got, len(got), want, len(want))
		}
	case <-time.After(testTimeout):
		t.Fatalf("%.40q did not arrive", want)
	}
}

func TestOnlyAPeerThatPingsGetsPongsWhileItIsHeld(t *testing.T) {
	t.Parallel()
	budget := newBufferLimits()
	hold, release := context.WithCancel(t.Context())
	defer release()
	large := string(noise(1, 3<<20))
	quiet, fromQuiet := heldReader(hold, t, budget)
	pinging, fromPinging := heldReader(hold, t, budget)
	quiet.Send(rawzmtp.Message("k", large))
	must(t, quiet.Conn.(*net.TCPConn).CloseWrite())
	pinging.Send(rawzmtp.Message("k", large) + rawPing)
	for range 3 {
		pinging.Expect(rawzmtp.Frame(4, "\x04PONG"))
	}
	release()
	expectReported(t, fromQuiet, "k|"+large)
	expectReported(t, fromPinging, "k|"+large)
	if unasked, err := io.ReadAll(quiet); err != nil || len(unasked) > 0 {
		t.Errorf("a peer without heartbeats got %q, %v", unasked, err)
	}
	must(t, pinging.Close())
	<-fromQuiet
	<-fromPinging
	for _, pool := range budget.Memory.Usage() {
		if pool.Bytes != 0 {
			t.Errorf("%d bytes of %s are still counted", pool.Bytes, pool.Name)
		}
	}
}

func TestHeartbeatsMayComeBetweenFrames(t *testing.T) {
	t.Parallel()
	hold, release := context.WithCancel(t.Context())
	release()
	p, messages := heldReader(hold, t, newBufferLimits())
	pong := rawzmtp.Frame(4, "\x04PONG")
	for _, first := range []string{"", "k", string(noise(2, smallSize-1)), string(noise(3, 2*ChunkSize))} {
		p.Send(rawzmtp.Frame(1, first) + rawPing[:4])
		p.Send(rawPing[4:])
		p.Expect(pong)
		p.Send(pong + rawzmtp.Frame(1, "id") + pong + rawzmtp.Frame(0, "x"))
		expectReported(t, messages, first+"|id|x")
	}
	p.Send(rawzmtp.Frame(1, strings.Repeat("k", 9<<20)) + rawPing + rawzmtp.Frame(0, "x") + rawzmtp.Message("next"))
	expectReported(t, messages, strings.Repeat("k", 256)+"|x")
	expectReported(t, messages, "next")
}

func TestAPingIsFoundWhereverTheReadsAreCut(t *testing.T) {
	t.Parallel()
	for stream, want := range map[string]bool{
		rawzmtp.Message("some", "bytes") + rawPing + rawzmtp.Message("more"): true,
		rawzmtp.Message("\x04PING", "a \x04PING"):                            false,
	} {
		for size := 1; size <= len(stream); size++ {
			var a heartbeats
			for at := 0; at < len(stream); at += size {
				a.search([]byte(stream[at:min(at+size, len(stream))]))
			}
			if a.pinged.Load() != want {
				t.Errorf("in reads of %d bytes, %q has a PING: %v", size, stream, !want)
			}
		}
	}
}

// By default, a socket waits for a PONG as long as it has waited before its first PING.
func TestAFirstPINGIsSearchedForBeforeItTimesOut(t *testing.T) {
	t.Parallel()
	socket, _ := connect(t)
	c := Accept(socket, newBufferLimits())
	defer c.Release()
	synctest.Test(t, func(t *testing.T) {
		h := &heartbeats{opened: time.Now(), nextSearch: firstSearch}
		h.conn, h.closed = c.Conn, true // It reads nothing, so no real time is needed.
		for last := 500 * time.Millisecond; last < 10*time.Second; {
			time.Sleep(pongInterval)
			h.unseen = 0
			h.searchAhead()
			switch age := time.Since(h.opened); {
			case age >= 2*last:
				t.Fatalf("a first PING just after %v has timed out unseen", last)
			case h.unseen >= senderBuffer:
				last = age
			}
		}
	})
}

func TestEverySearchHasRoomForTheLargestKernelBuffers(t *testing.T) {
	t.Parallel()
	const receiverBuffer = 32 << 20
	held := senderBuffer
	for age := firstSearch; age < lastSearch; age = time.Duration(float64(age) * searchGrowth) {
		held += receiverBuffer + senderBuffer
	}
	if held > maxAhead {
		t.Errorf("the searches may read %d bytes ahead, and the limit is %d", held, maxAhead)
	}
}
