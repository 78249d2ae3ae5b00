package gcmconn

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/roq-go/roq/internal/message/framing"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// serveBytes starts a server that writes script to one peer, and then stays silent or hangs up.
func serveBytes(t *testing.T, script []byte, hangUp bool) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	wg.Go(func() {
		peer, err := listener.Accept()
		if err != nil {
			return
		}
		// The client may leave at any point, so none of these errors means anything.
		defer func() { _ = peer.Close() }()
		_, _ = peer.Write(script)
		if hangUp {
			_ = peer.(*net.TCPConn).CloseWrite()
		}
		_, _ = io.Copy(io.Discard, peer)
	})
	t.Cleanup(func() {
		if err := listener.Close(); err != nil {
			t.Error(err)
		}
		wg.Wait() // hangs if the client leaks its connection
	})
	return listener.Addr().String()
}

func greeting() []byte {
	g := make([]byte, greetingSize)
	g[0], g[9], g[10] = 0xff, 0x7f, 3
	copy(g[12:], "NULL")
	return g
}

func command(body string) []byte { return append([]byte{4, byte(len(body))}, body...) }

func handshake(socketType string) []byte {
	return append(greeting(), command("\x05READY\x0bSocket-Type\x00\x00\x00"+string(rune(len(socketType)))+socketType)...)
}

func declare(flags byte, size uint64) []byte {
	return binary.BigEndian.AppendUint64([]byte{flags | framing.FlagLong}, size)
}

func TestMisbehavingServerGivesAnError(t *testing.T) {
	t.Parallel()
	pub := handshake("PUB")
	for name, test := range map[string]struct {
		script []byte
		hangUp bool
		want   error // nil for any error
	}{
		"silence":             {},
		"HTTP":                {script: bytes.Repeat([]byte("HTTP/1.1 400 Bad Request\r\n"), 4)},
		"unknown socket type": {script: handshake("TEAPOT"), want: zmtp.ErrMalformed},
		"wrong socket type":   {script: handshake("PUSH")},
		"READY cut short":     {script: append(greeting(), command("\x05READY\x02ab")...), want: zmtp.ErrMalformed},
		"huge READY":          {script: append(greeting(), declare(4, 1<<40)...), want: zmtp.ErrTooLarge},
		"frame of 2^62":       {script: slices.Concat(pub, declare(0, 1<<62)), want: zmtp.ErrTooLarge},
		"frame of 2^64-1":     {script: slices.Concat(pub, declare(0, 1<<64-1)), want: zmtp.ErrTooLarge},
		"frames that add up":  {script: slices.Concat(pub, []byte{framing.FlagMore, 1, 'x'}, declare(0, maxMessage)), want: zmtp.ErrTooLarge},
		"endless frames":      {script: slices.Concat(pub, bytes.Repeat([]byte{framing.FlagMore, 0}, 1000)), want: zmtp.ErrTooManyFrames},
		"frame cut short":     {script: slices.Concat(pub, []byte{0, 9, 'x'}), hangUp: true, want: io.ErrUnexpectedEOF},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			feed, err := OpenFeed(t.Context(), serveBytes(t, test.script, test.hangUp), wire.Dialer{})
			if err == nil {
				_, err = feed.Next(t.Context())
			}
			if err == nil || test.want != nil && !errors.Is(err, test.want) {
				t.Fatalf("got error %v, want %v", err, test.want)
			}
		})
	}
}

func TestFeedPassesMessagesAndSkipsCommands(t *testing.T) {
	t.Parallel()
	want := [][]byte{[]byte("short"), {}, bytes.Repeat([]byte{0xff}, 100_000)}
	script := handshake("PUB")
	const messages = 2 * framing.MaxFrames // the limits start afresh with each
	for range messages {
		script = framing.AppendMessage(append(script, command("\x04PING\x00\x00")...), want...)
	}
	feed, err := OpenFeed(t.Context(), serveBytes(t, script, false), wire.Dialer{})
	if err != nil {
		t.Fatal(err)
	}
	defer feed.Close()
	for i := range messages {
		if got, err := feed.Next(t.Context()); err != nil || !slices.EqualFunc(got, want, bytes.Equal) {
			t.Fatalf("message %d: %d frames, error %v", i, len(got), err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	if _, err := feed.Next(ctx); !errors.Is(err, context.Canceled) {
		t.Fatalf("a cancelled wait returned %v", err)
	}
}
