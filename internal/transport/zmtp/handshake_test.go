package zmtp

import (
	"bytes"
	"io"
	"net"
	"testing"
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
