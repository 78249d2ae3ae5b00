package zmtp

import (
	"bytes"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
)

func TestVersion3PeersGetTheirCounterpart(t *testing.T) {
	t.Parallel()
	s := newTestServer(DefaultLimits())
	service := s.echo()
	service.Peers = slices.Concat(Requesters, Publishers, Subscribers)
	l := s.start(t, service)
	for _, minor := range []string{"\x00", "\x01"} {
		for theirs, ours := range map[string]string{
			"REQ": "REP", "DEALER": "ROUTER", "PUB": "SUB", "XPUB": "SUB", "SUB": "PUB", "XSUB": "PUB", "PUSH": "PULL",
		} {
			p := connect(t, l)
			p.send(signature)
			p.expect(signature + "\x03")
			p.send(greeting3(minor, "NULL")[len(signature):] + ready(theirs))
			p.expect(greeting3("\x01", "NULL")[len(signature)+1:] + ready(ours))
			p.expectEcho()
		}
	}
}

func TestVersion2Peer(t *testing.T) {
	t.Parallel()
	s := newTestServer(DefaultLimits())
	p := connect(t, s.start(t, s.echo()))
	p.send(signature)
	p.expect(signature + "\x03")
	p.send("\x01\x03") // revision 1, REQ
	p.expect("\x04" + rawMessage(""))
	p.send(rawMessage("my identity"))
	p.expectEcho()
}

func TestPingIsAnsweredAndOtherCommandsAreIgnored(t *testing.T) {
	t.Parallel()
	s := newTestServer(DefaultLimits())
	p := join(t, s.start(t, s.echo()), "REQ", "REP")
	p.send(rawFrame(4, "\x05OTHER") + rawFrame(4, "\x04PING\x00\x0a0123456789abcdef and more"))
	p.expect(rawFrame(4, "\x04PONG0123456789abcdef"))
	p.expectEcho()
}

func TestDialReportsARefusal(t *testing.T) {
	t.Parallel()
	s := newTestServer(DefaultLimits())
	_, err := Dialer{}.Dial(t.Context(), s.start(t, s.echo()).socket.Addr().String(), Sub)
	if err == nil || !strings.Contains(err.Error(), "the echo port takes [REQ DEALER] sockets") {
		t.Fatalf("got %v, want the server's reason", err)
	}
}

// recording is a socket that plays bytes back, which is quick enough to fuzz.
type recording struct {
	net.Conn
	input io.Reader
}

func (r recording) Read(b []byte) (int, error) { return r.input.Read(b) }
func (recording) Write(b []byte) (int, error)  { return len(b), nil }

func FuzzHandshake(f *testing.F) {
	for _, seed := range []string{
		greeting3("\x01", "NULL") + ready("REQ") + rawMessage("", "hello"),
		greeting3("\x00", "NULL") + ready("SUB") + rawFrame(4, "\x09SUBSCRIBEa") + rawFrame(4, "\x04PING\x00\x00"),
		greeting3("\x01", "NULL") + rawFrame(4, "\x05ERROR\x02no"),
		greeting3("\x01", "PLAIN"),
		signature + "\x01\x03" + rawMessage("") + rawMessage("", "hello"),
		"GET / HTTP/1.1\r\n\r\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		pipe, _ := net.Pipe() // lends its deadlines and Close
		c := newConn(recording{pipe, bytes.NewReader(input)}, nil)
		defer c.Close()
		if c.hearPeer() != nil || c.peer.counterpart() == "" || c.welcome() != nil {
			return
		}
		if input[0] != 0xff || !c.version2 && !bytes.Contains(input, []byte(c.peer)) {
			t.Fatalf("took %q for a %s socket", input, c.peer)
		}
		for {
			if _, err := c.ReceiveRequest(1<<10, func(error) []byte { return nil }); err != nil {
				return
			}
		}
	})
}
