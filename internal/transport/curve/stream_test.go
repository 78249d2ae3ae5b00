package curve

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"testing"
	"testing/iotest"
	"time"

	"github.com/roq-go/roq/internal/message/framing"
)

// tape is a socket that plays back what it is given, and records what is written.
type tape struct {
	net.Conn
	from    io.Reader
	written bytes.Buffer
	writes  int
}

func (s *tape) Read(p []byte) (int, error) { return s.from.Read(p) }

func (s *tape) Write(p []byte) (int, error) {
	s.writes++
	return s.written.Write(p)
}

// taped returns a connection past its handshake, which can read what another of its kind wrote.
func taped(from io.Reader) (*Conn, *tape) {
	socket := &tape{from: from}
	c := &Conn{Conn: socket, in: reader{limit: testLimit}}
	c.in.key, c.in.purpose = fixedKey("session"), forClientMessage
	c.out.key, c.out.purpose = fixedKey("session"), forClientMessage
	return c, socket
}

func frame(flags byte, body string) []byte {
	return append(framing.AppendFlags(nil, flags, len(body)), body...)
}

// seal returns the MESSAGE for each frame.
func seal(t testing.TB, frames ...[]byte) (messages [][]byte) {
	c, socket := taped(nil)
	for _, frame := range frames {
		_, err := c.Write(frame)
		must(t, err)
		messages = append(messages, bytes.Clone(socket.written.Next(math.MaxInt)))
	}
	return messages
}

// copyInPieces copies with reads and writes of random sizes.
func copyInPieces(to io.Writer, from io.Reader, random *rand.Rand) error {
	piece := make([]byte, 1<<19)
	for {
		n, err := from.Read(piece[:1+random.IntN(1<<random.IntN(20))])
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			_, err = to.Write(piece[:n])
		}
		if err != nil {
			return err
		}
	}
}

func TestFramesSurviveAnyCuts(t *testing.T) {
	t.Parallel()
	source := rand.NewChaCha8([32]byte{7})
	random := rand.New(source)
	sizes := []int{0, 1, 222, 223, 255, 256, batchSize, testLimit}
	for range 500 {
		sizes = append(sizes, random.IntN(1<<random.IntN(17)))
	}
	var want []byte
	for i, size := range sizes {
		body := make([]byte, size)
		_, _ = source.Read(body) // it never fails
		want = append(want, frame([]byte{0, framing.FlagMore, framing.FlagCommand}[i%3], string(body))...)
	}
	client, server := connect(t)
	echoed := make(chan error, 2)
	go func() { echoed <- copyInPieces(client, bytes.NewReader(want), rand.New(rand.NewPCG(1, 1))) }()
	go func() { echoed <- copyInPieces(server, server, rand.New(rand.NewPCG(2, 2))) }()
	var got bytes.Buffer
	must(t, copyInPieces(&got, io.LimitReader(client, int64(len(want))), random))
	must(t, errors.Join(client.Close(), <-echoed, <-echoed))
	if !bytes.Equal(got.Bytes(), want) {
		t.Fatal("other bytes came back")
	}
	for _, b := range []buffer{server.in.sealed, server.in.plain, server.out.plain, server.out.sealed} {
		if b.memory != nil {
			t.Errorf("an idle connection holds %d bytes", len(*b.memory))
		}
	}
}

func TestManyFramesTakeOneWriteAndOneRead(t *testing.T) {
	t.Parallel()
	want := bytes.Repeat(frame(0, "hello"), 1000)
	sender, socket := taped(nil)
	_, err := sender.Write(want)
	must(t, err)
	receiver, _ := taped(&socket.written)
	got := make([]byte, 64<<10)
	n, err := receiver.Read(got)
	if err != nil || !bytes.Equal(got[:n], want) || socket.writes != 1 {
		t.Fatalf("%d writes, then a read of %d of %d bytes, %v", socket.writes, n, len(want), err)
	}
}

func TestReadStopsAtABadMessage(t *testing.T) {
	t.Parallel()
	first := frame(0, "one")
	m := seal(t, first, frame(0, "two"), frame(0, "three"))
	edited := func(at int, bits byte) []byte {
		b := bytes.Clone(m[1])
		b[at] ^= bits
		return b
	}
	reflector, reflected := taped(nil)
	reflector.out.purpose, reflector.out.nonces.last = forServerMessage, 1
	_, err := reflector.Write(first)
	must(t, err)
	for name, test := range map[string]struct {
		next []byte
		want error
	}{
		"replayed":         {m[0], ErrInvalid},
		"reflected":        {reflected.written.Bytes(), ErrInvalid},
		"altered flags":    {edited(0, framing.FlagMore), ErrInvalid},
		"altered name":     {edited(3, 1), ErrInvalid},
		"altered nonce":    {edited(10, 1), ErrInvalid},
		"altered body":     {edited(len(m[1])-1, 1), ErrInvalid},
		"not boxed":        {frame(0, "two"), ErrInvalid},
		"command and more": {seal(t, first, frame(framing.FlagMore|framing.FlagCommand, "two"))[1], ErrInvalid},
		"over the limit":   {framing.AppendFlags(nil, 0, testLimit+Overhead+1), ErrTooLarge},
		"absurd size":      {[]byte("\x02\xff\xff\xff\xff\xff\xff\xff\xff"), ErrTooLarge},
	} {
		for _, room := range []int{1, 4096} {
			c, _ := taped(bytes.NewReader(slices.Concat(m[0], test.next, m[2])))
			var got bytes.Buffer
			_, err := io.CopyBuffer(struct{ io.Writer }{&got}, c, make([]byte, room))
			n, again := c.Read(make([]byte, room))
			if !bytes.Equal(got.Bytes(), first) || !errors.Is(err, test.want) || n != 0 || !errors.Is(again, test.want) {
				t.Errorf("%s: got %q, %v, then %d bytes, %v; want the first frame, then %v for good", name, &got, err, n, again, test.want)
			}
		}
	}
}

func TestMessageMayHaveTheCommandFlag(t *testing.T) {
	t.Parallel()
	want := frame(framing.FlagMore, "hello")
	message := seal(t, want)[0]
	if message[0] != 0 {
		t.Errorf("sent the flags %#x, which libzmq would take for those of the contents", message[0])
	}
	message[0] = framing.FlagCommand
	c, _ := taped(bytes.NewReader(message))
	must(t, iotest.TestReader(c, want))
}

func TestReadSurvivesADeadlineAtEveryByte(t *testing.T) {
	t.Parallel()
	want := frame(0, string(make([]byte, 300)))
	message := seal(t, want)[0]
	for cut := range message {
		near, far := net.Pipe()
		go func() {
			_, err := far.Write(message[:cut])
			if err := errors.Join(err, near.SetReadDeadline(time.Unix(1, 0))); err != nil {
				t.Error(err)
			}
		}()
		c, socket := taped(near)
		if n, err := c.Read(make([]byte, 1000)); n != 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("after %d bytes: got %d, %v; want a timeout", cut, n, err)
		}
		socket.from = bytes.NewReader(message[cut:])
		must(t, iotest.TestReader(c, want))
	}
}

func TestMemoryFollowsWhatHasArrived(t *testing.T) {
	t.Parallel()
	for _, arrived := range []int{1, 1 << 20} {
		c, _ := taped(bytes.NewReader(append(framing.AppendFlags(nil, 0, largestFrame), make([]byte, arrived)...)))
		c.in.limit = largestFrame
		if _, err := c.Read(make([]byte, 100)); !errors.Is(err, io.EOF) {
			t.Fatal(err)
		}
		if held := len(*c.in.sealed.memory); held > 2*(arrived+readAhead) {
			t.Errorf("holds %d bytes after %d have arrived", held, arrived)
		}
	}
}

func TestTheLimitIsExact(t *testing.T) {
	t.Parallel()
	small, large := frame(0, "123"), frame(0, "1234")
	c, _ := taped(bytes.NewReader(slices.Concat(seal(t, small, large)...)))
	c.in.limit = 3
	if n, err := c.Read(make([]byte, 1000)); n != len(small) || err != nil {
		t.Fatalf("got %d bytes, %v; want the small frame", n, err)
	}
	c.in.limit = 4
	must(t, iotest.TestReader(c, large))
}

func TestNoncesNeverWrap(t *testing.T) {
	t.Parallel()
	c, socket := taped(nil)
	c.out.nonces.last = math.MaxUint64 - 1
	_, err := c.Write(frame(0, "last"))
	must(t, err)
	if _, err := c.Write(frame(0, "too many")); !errors.Is(err, errNoncesExhausted) || socket.writes != 1 {
		t.Fatalf("got %v after %d writes", err, socket.writes)
	}
}

// loop returns a step that writes a batch of frames and reads it back.
func loop(t testing.TB, batch []byte) func() {
	c, socket := taped(nil)
	socket.from = &socket.written
	got := make([]byte, len(batch))
	return func() {
		_, wrote := c.Write(batch)
		if _, read := io.ReadFull(c, got); wrote != nil || read != nil {
			t.Fatal(wrote, read)
		}
	}
}

func TestNoAllocationPerMessage(t *testing.T) {
	// The few that are allowed are buffers, which a pool may drop at any time.
	if n := testing.AllocsPerRun(20, loop(t, bytes.Repeat(frame(0, "hello"), 1000))); n > 10 {
		t.Fatalf("%v allocations for 1000 messages", n)
	}
}

func BenchmarkSealAndOpen(b *testing.B) {
	for _, size := range []int{16, 100, 4 << 10, 1 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			frames := max(1, 64<<10/size)
			step := loop(b, bytes.Repeat(frame(0, string(make([]byte, size))), frames))
			b.SetBytes(int64(frames * size))
			b.ReportAllocs()
			for b.Loop() {
				step()
			}
			b.ReportMetric(float64(b.N*frames)/b.Elapsed().Seconds(), "frames/s")
		})
	}
}

// FuzzRead wants only frames that the peer has sealed, in their order and once at most.
func FuzzRead(f *testing.F) {
	frames := [][]byte{frame(framing.FlagMore, "key"), frame(0, string(make([]byte, 300))), frame(framing.FlagCommand, "\x04PING\x00\x00")}
	m := seal(f, frames...)
	f.Add(slices.Concat(m...), uint16(1000))
	f.Add(slices.Concat(m[0], m[0]), uint16(0))
	f.Add(slices.Concat(m[2], m[1]), uint16(7))
	f.Add(m[1][:100], uint16(40))
	f.Fuzz(func(t *testing.T, stream []byte, room uint16) {
		c, _ := taped(bytes.NewReader(stream))
		var got bytes.Buffer
		_, err := io.CopyBuffer(struct{ io.Writer }{&got}, c, make([]byte, 1+int(room)))
		rest := got.Bytes()
		for _, frame := range frames {
			rest = bytes.TrimPrefix(rest, frame)
		}
		if len(rest) > 0 {
			t.Fatalf("read %q, %v", &got, err)
		}
	})
}
