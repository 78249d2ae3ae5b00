package curve

import (
	"fmt"
	"net"
	"slices"
)

// Dial runs the client's side of the handshake, up to the server's READY. The caller sets the deadlines.
// RoQ itself dials with TLS. This lets the tests of other packages log in as a stock socket does.
func Dial(socket net.Conn, serverKey, secret Key, metadata []byte) (*Conn, error) {
	c := &Conn{Conn: socket, ClientKey: PublicKey(secret), in: reader{limit: largestFrame}}
	transient := NewSecretKey()
	serverTransient, cookie, err := c.exchangeHello(serverKey, transient)
	if err != nil {
		return nil, err
	}
	session, err := sharedKey(serverTransient, transient)
	if err != nil {
		return nil, err
	}
	c.in.key, c.in.purpose = session, forServerMessage
	c.out.key, c.out.purpose = session, forClientMessage

	vouchKey, err := sharedKey(serverTransient, secret)
	if err != nil {
		return nil, err
	}
	transientPublic := PublicKey(transient)
	vouch := sealRandom(nil, slices.Concat(transientPublic[:], serverKey[:]), forVouch, &vouchKey)
	initiate := c.out.nonces.seal(append([]byte(initiateName), cookie...),
		slices.Concat(c.ClientKey[:], vouch, metadata), forInitiate, &session)
	if err := writeCommand(socket, initiate); err != nil {
		return nil, err
	}
	ready, err := readCommand(socket, readyName, minReadySize, minReadySize+maxMetadata)
	if err != nil {
		return nil, err
	}
	c.Metadata, err = c.in.nonces.open(nil, ready, forReady, &session)
	if err != nil {
		return nil, fmt.Errorf("READY: %w", err)
	}
	return c, nil
}

// exchangeHello sends HELLO and returns what the WELCOME holds.
func (c *Conn) exchangeHello(serverKey, transient Key) (serverTransient Key, cookie []byte, _ error) {
	key, err := sharedKey(serverKey, transient)
	if err != nil {
		return Key{}, nil, err
	}
	public := PublicKey(transient)
	hello := slices.Concat([]byte(helloName+version), make([]byte, paddingSize), public[:])
	hello = c.out.nonces.seal(hello, make([]byte, signatureSize), forHello, &key)
	if err := writeCommand(c.Conn, hello); err != nil {
		return Key{}, nil, err
	}
	welcome, err := readCommand(c.Conn, welcomeName, welcomeSize, welcomeSize)
	if err != nil {
		return Key{}, nil, err
	}
	plain, ok := openRandom(welcome, forWelcome, &key)
	if !ok {
		return Key{}, nil, fmt.Errorf("%w: WELCOME is not from the owner of the server key", ErrInvalid)
	}
	return Key(plain[:keySize]), plain[keySize:], nil
}
