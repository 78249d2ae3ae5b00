package zmtp

import (
	"bytes"
	"io"
	"net"
	"testing"

	"github.com/roq-go/roq/internal/testkit/rawzmtp"
)

// recording is a socket that plays bytes back, which is quick enough to fuzz.
type recording struct {
	net.Conn
	input io.Reader
}

func (r recording) Read(b []byte) (int, error) { return r.input.Read(b) }
func (recording) Write(b []byte) (int, error)  { return len(b), nil }

func FuzzHandshake(f *testing.F) {
	for _, seed := range []string{
		rawzmtp.Greeting("\x01", "NULL") + rawzmtp.Ready("REQ") + rawzmtp.Message("", "hello"),
		rawzmtp.Greeting("\x00", "NULL") + rawzmtp.Ready("SUB") + rawzmtp.Frame(4, "\x09SUBSCRIBEa") + rawzmtp.Frame(4, "\x04PING\x00\x00"),
		rawzmtp.Greeting("\x01", "NULL") + rawzmtp.Frame(4, "\x05ERROR\x02no"),
		rawzmtp.Greeting("\x01", "PLAIN"),
		rawzmtp.Signature + "\x01\x03" + rawzmtp.Message("") + rawzmtp.Message("", "hello"),
		"GET / HTTP/1.1\r\n\r\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		pipe, _ := net.Pipe() // lends its deadlines and Close
		c := Accept(recording{pipe, bytes.NewReader(input)}, nil)
		defer c.Release()
		if c.ReadUnsecured() != nil || counterparts[c.peer] == "" || c.Ready() != nil {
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
