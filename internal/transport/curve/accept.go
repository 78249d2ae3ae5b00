package curve

import (
	"bytes"
	"crypto/subtle"
	"fmt"
	"net"
	"slices"
)

// Accept runs the server's side of the handshake until the client has proved its key. The caller
// sets the deadlines. It goes on with [Conn.Ready], or refuses with a plain ERROR on socket.
// MaxFrame bounds the body of a frame from the client.
func Accept(socket net.Conn, public, secret Key, maxFrame int) (*Conn, error) {
	c := &Conn{Conn: socket, in: reader{limit: min(maxFrame, largestFrame)}}
	cookieKey := NewSecretKey() // It seals one cookie and opens one, so no INITIATE is good on another connection.
	defer clear(cookieKey[:])
	hello, err := readCommand(socket, helloName, helloSize, helloSize)
	if err != nil {
		return nil, err
	}
	welcome, err := c.answerHello(hello, secret, &cookieKey)
	if err != nil {
		return nil, fmt.Errorf("HELLO: %w", err)
	}
	if err := writeCommand(socket, welcome); err != nil {
		return nil, err
	}
	initiate, err := readCommand(socket, initiateName, minInitiateSize, minInitiateSize+maxMetadata)
	if err != nil {
		return nil, err
	}
	if err := c.checkInitiate(initiate, public, &cookieKey); err != nil {
		return nil, fmt.Errorf("INITIATE: %w", err)
	}
	return c, nil
}

// Ready admits the client and sends it our ZMTP properties. It must precede the first Write.
func (c *Conn) Ready(metadata []byte) error {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	return writeCommand(c.Conn, c.out.nonces.seal([]byte(readyName), metadata, forReady, &c.out.key))
}

// answerHello returns the WELCOME. The transient keys live on only in its cookie.
func (c *Conn) answerHello(hello []byte, secret Key, cookieKey *boxKey) ([]byte, error) {
	fields := bytes.NewBuffer(hello)
	if theirs := fields.Next(len(version)); string(theirs) != version {
		return nil, fmt.Errorf("%w: version %d.%d, and only 1.0 is spoken here", ErrInvalid, theirs[0], theirs[1])
	}
	if !allZero(fields.Next(paddingSize)) {
		return nil, fmt.Errorf("%w: the padding is not zero", ErrInvalid)
	}
	clientTransient := Key(fields.Next(keySize))
	key, err := sharedKey(clientTransient, secret)
	if err != nil {
		return nil, err
	}
	signature, err := c.in.nonces.open(nil, fields.Bytes(), forHello, &key)
	if err != nil {
		return nil, fmt.Errorf("%w; check the client's server key", err)
	}
	if !allZero(signature) {
		return nil, fmt.Errorf("%w: the signature is not zero", ErrInvalid)
	}

	transient := NewSecretKey()
	transientPublic := PublicKey(transient)
	cookie := sealRandom(nil, slices.Concat(clientTransient[:], transient[:]), forCookie, cookieKey)
	return sealRandom([]byte(welcomeName), slices.Concat(transientPublic[:], cookie), forWelcome, &key), nil
}

// checkInitiate gives the connection its keys, if the client is who it says.
func (c *Conn) checkInitiate(initiate []byte, public Key, cookieKey *boxKey) error {
	cookie, ok := openRandom(initiate[:tokenSize], forCookie, cookieKey)
	if !ok {
		return fmt.Errorf("%w: the cookie is not this connection's, so it was replayed or altered", ErrInvalid)
	}
	defer clear(cookie)
	clientTransient, transient := Key(cookie[:keySize]), Key(cookie[keySize:])
	session, err := sharedKey(clientTransient, transient)
	if err != nil {
		return err
	}
	plain, err := c.in.nonces.open(nil, initiate[tokenSize:], forInitiate, &session)
	if err != nil {
		return err
	}

	fields := bytes.NewBuffer(plain)
	client := Key(fields.Next(keySize))
	vouchKey, err := sharedKey(client, transient)
	if err != nil {
		return err
	}
	vouch, ok := openRandom(fields.Next(tokenSize), forVouch, &vouchKey)
	if !ok {
		return fmt.Errorf("%w: the vouch does not open, so the client's public and secret keys are no pair", ErrInvalid)
	}
	if subtle.ConstantTimeCompare(vouch, slices.Concat(clientTransient[:], public[:])) != 1 {
		return fmt.Errorf("%w: the vouch is for another connection or another server", ErrInvalid)
	}
	c.ClientKey, c.Metadata = client, fields.Bytes()
	c.in.key, c.in.purpose = session, forClientMessage
	c.out.key, c.out.purpose = session, forServerMessage
	return nil
}

func allZero(b []byte) bool { return bytes.Count(b, []byte{0}) == len(b) }
