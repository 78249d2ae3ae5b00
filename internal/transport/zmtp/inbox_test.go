package zmtp

import (
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/roq-go/roq/internal/memory"
	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/testkit/rawzmtp"
)

func expectMessage(t *testing.T, c *Conn, want ...string) {
	t.Helper()
	got, err := c.Receive(16 << 20)
	must(t, err)
	if !slices.EqualFunc(got, want, func(g []byte, w string) bool { return string(g) == w }) {
		t.Fatalf("got %.20q, want %.20q", got, want)
	}
}

// held returns the bytes that all pools hold.
func held(b *memory.Budget) int64 { return b.Shared() - b.Free() }

// sendBehind writes while the test reads, and returns a function that waits for the end.
func sendBehind(p rawzmtp.Peer, wire string) (wait func()) {
	var wg sync.WaitGroup
	wg.Go(func() { _, _ = io.WriteString(p, wire) }) // the reader notices what is missing
	return wg.Wait
}

func TestMessagesSplitAtEveryByte(t *testing.T) {
	onBothPaths(t, func(t *testing.T, c *Conn, p rawzmtp.Peer) {
		frames := []string{"key", "", string(noise(1, 256)), string(noise(2, 255))}
		wire := rawzmtp.Message(frames...)
		for cut := 1; cut < len(wire); cut++ {
			p.Send(wire[:cut])
			_, err := c.peek(cut)
			must(t, err)
			p.Send(wire[cut:])
			expectMessage(t, c, frames...)
		}
	})
}

func TestMessagesAroundTheBufferSizes(t *testing.T) {
	onBothPaths(t, func(t *testing.T, c *Conn, p rawzmtp.Peer) {
		body := string(noise(3, 3<<20))
		messages := [][]string{{"key", body, "time"}, {body[1:], "", body[:ChunkSize], body[2:]}, {"small"}}
		messages = append(messages, slices.Repeat([]string{body[:100_000]}, framing.MaxFrames))
		for _, size := range []int{smallSize, ChunkSize} {
			for n := size - framing.LongHeader - 3; n <= size+1; n++ {
				messages = append(messages, []string{body[:n]}, []string{body[:n], body[:smallSize], ""})
			}
		}
		var wire strings.Builder
		for _, m := range messages { // each at the start of a buffer
			wire.WriteString(rawzmtp.Message(m...))
			wait := sendBehind(p, rawzmtp.Message(m...))
			expectMessage(t, c, m...)
			wait()
		}
		wait := sendBehind(p, wire.String())
		for _, m := range messages { // each wherever the last one ended
			expectMessage(t, c, m...)
		}
		wait()
		p.Send(rawzmtp.Message("last")) // a large buffer is freed by the next read
		expectMessage(t, c, "last")
		if held(c.in.limits.Memory) > ChunkSize {
			t.Error("memory is still reserved")
		}
	})
}

func TestAnIdleConnectionHoldsNoChunk(t *testing.T) {
	onBothPaths(t, func(t *testing.T, c *Conn, p rawzmtp.Peer) {
		for _, size := range []int{10, 100_000, 1 << 20} {
			for cut := range 2 {
				body, next := string(noise(4, size)), rawzmtp.Message("next")
				wait := sendBehind(p, rawzmtp.Message(body)+next[:cut])
				expectMessage(t, c, body)
				wait()
				eventually(t, "the large buffers to be given back", func() bool {
					c.SetReadDeadline(time.Now().Add(10 * time.Millisecond))
					_, err := c.Receive(100)
					return isTimeout(err) && len(c.Buffered()) == cut &&
						c.in.chunk == nil && c.in.reserved == 0 && cap(c.in.buf) <= smallSize
				})
				c.SetReadDeadline(time.Now().Add(testTimeout))
				p.Send(next[cut:])
				expectMessage(t, c, "next")
			}
		}
	})
}

func TestAWaitForMemoryStaysCountedAndEndsOnClose(t *testing.T) {
	onBothPaths(t, func(t *testing.T, c *Conn, p rawzmtp.Peer) {
		budget := c.in.limits.Memory
		pool := budget.Pool(memory.Incoming)
		other, rest := pool.Lease(), budget.Pool(memory.Jobs).Lease()
		other.Set(14 << 20) // which leaves the reserve room for one frame
		rest.Set(int(budget.Shared()))
		before := held(budget)
		frame := strings.Repeat("x", 1<<20)
		defer sendBehind(p, rawzmtp.Frame(1, frame)+rawzmtp.Frame(0, frame)[:framing.LongHeader])()
		failed := make(chan error, 1)
		go func() {
			_, err := c.Receive(16 << 20)
			failed <- err
		}()
		eventually(t, "a waiter", func() bool { _, large := pool.Waiting(); return large > 0 })
		c.Close()
		if err := <-failed; !IsHangUp(err) || errors.Is(err, io.EOF) {
			t.Errorf("the wait ended with %v", err)
		}
		if held(budget)-before < 1<<20 {
			t.Error("the first frame was not counted during the wait")
		}
	})
}
