package gcmconn

import (
	"fmt"
	"io"

	"github.com/go-zeromq/zmq4"

	"github.com/roq-go/roq/internal/transport/zmtp"
)

// mechanism is the client's side of PLAIN, or of NULL if it has no hello. zmq4's own mechanisms
// drop the reason that an ERROR gives.
type mechanism struct{ hello []byte }

func (m mechanism) Type() zmq4.SecurityType {
	if m.hello == nil {
		return zmq4.NullSecurity
	}
	return zmq4.PlainSecurity
}

func (m mechanism) Handshake(c *zmq4.Conn, _ bool) error {
	metadata, err := c.Meta.MarshalZMTP()
	if err != nil {
		return err
	}
	introduction := zmq4.CmdReady
	if m.hello != nil {
		if _, err := sendCommand(c, zmq4.CmdHello, m.hello, zmq4.CmdWelcome); err != nil {
			return err
		}
		introduction = zmq4.CmdInitiate
	}
	theirs, err := sendCommand(c, introduction, metadata, zmq4.CmdReady)
	if err != nil {
		return err
	}
	return c.Peer.Meta.UnmarshalZMTP(theirs)
}

// sendCommand sends a command, and returns the body of the one that must answer it.
func sendCommand(c *zmq4.Conn, name string, body []byte, want string) ([]byte, error) {
	if err := c.SendCmd(name, body); err != nil {
		return nil, err
	}
	answer, err := c.RecvCmd()
	switch {
	case err != nil:
		return nil, err
	case answer.Name == zmq4.CmdError:
		return nil, zmtp.ParseRefusal(answer.Body)
	case answer.Name != want:
		return nil, fmt.Errorf("%w: command %q in place of %s", zmtp.ErrMalformed, answer.Name, want)
	}
	return answer.Body, nil
}

func (mechanism) Encrypt(w io.Writer, data []byte) (int, error) { return w.Write(data) }

func (mechanism) Decrypt(w io.Writer, data []byte) (int, error) { return w.Write(data) }
