package curve

import (
	"bytes"
	"encoding/hex"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/roq-go/roq/internal/message/framing"
)

const testLimit = 1 << 20

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixedKey returns the same secret key for the same name.
func fixedKey(name string) (k Key) {
	copy(k[1:], name)
	return k
}

type accepted struct {
	conn *Conn
	err  error
}

// startServer accepts and admits one client, on the socket that it returns.
func startServer(t testing.TB) (net.Conn, <-chan accepted) {
	near, far := net.Pipe()
	t.Cleanup(func() { near.Close() })
	result := make(chan accepted, 1)
	go func() {
		conn, err := Accept(far, PublicKey(fixedKey("server")), fixedKey("server"), testLimit)
		if err == nil {
			err = conn.Ready([]byte("of the server"))
		}
		if err != nil {
			far.Close()
		}
		result <- accepted{conn, err}
	}()
	return near, result
}

func connect(t testing.TB) (client, server *Conn) {
	t.Helper()
	socket, result := startServer(t)
	client, err := Dial(socket, PublicKey(fixedKey("server")), fixedKey("client"), []byte("of the client"))
	must(t, err)
	r := <-result
	must(t, r.err)
	return client, r.conn
}

func TestHandshakeTellsKeyAndMetadata(t *testing.T) {
	t.Parallel()
	client, server := connect(t)
	if server.ClientKey != PublicKey(fixedKey("client")) {
		t.Error("the server has learnt another key than the client's")
	}
	if string(server.Metadata) != "of the client" || string(client.Metadata) != "of the server" {
		t.Errorf("the server has %q, and the client %q", server.Metadata, client.Metadata)
	}
}

func TestSizesAreThoseOfTheRFC(t *testing.T) {
	t.Parallel()
	got := []int{helloSize, welcomeSize, minInitiateSize, minReadySize, Overhead}
	if want := []int{200, 168, 257, 30, 33}; !slices.Equal(got, want) {
		t.Fatalf("got %v; want %v", got, want)
	}
}

// script is a client's handshake, field by field.
type script struct {
	version, padding, signature, metadata []byte
	serverKey, transientPublic            Key
	claimed, vouchedClient, vouchedServer Key
	initiateNonce                         uint64
	editHello, editInitiate               func([]byte) []byte
}

func goodScript() script {
	server, transient := PublicKey(fixedKey("server")), PublicKey(fixedKey("transient"))
	return script{
		version: []byte{1, 0}, padding: make([]byte, 72), signature: make([]byte, 64),
		serverKey: server, transientPublic: transient,
		claimed: PublicKey(fixedKey("client")), vouchedClient: transient, vouchedServer: server,
		initiateNonce: 2, editHello: bytes.Clone, editInitiate: bytes.Clone,
	}
}

func mustShareKey(t testing.TB, public Key, secret string) *boxKey {
	t.Helper()
	key, err := sharedKey(public, fixedKey(secret))
	must(t, err)
	return &key
}

func (s script) hello(t testing.TB) []byte {
	start := slices.Concat([]byte(helloName), s.version, s.padding, s.transientPublic[:])
	hello := new(sequence).seal(start, s.signature, forHello, mustShareKey(t, s.serverKey, "transient"))
	return s.editHello(hello)
}

// play returns the server's verdict. The client's own errors only echo that.
func (s script) play(t *testing.T) error {
	socket, result := startServer(t)
	_ = writeCommand(socket, s.hello(t)) // see above
	if welcome, err := readCommand(socket, welcomeName, welcomeSize, welcomeSize); err == nil {
		plain, ok := openRandom(welcome, forWelcome, mustShareKey(t, s.serverKey, "transient"))
		if !ok {
			t.Fatal("WELCOME does not open")
		}
		theirs, cookie := Key(plain[:keySize]), plain[keySize:]
		vouch := sealRandom(nil, slices.Concat(s.vouchedClient[:], s.vouchedServer[:]), forVouch, mustShareKey(t, theirs, "client"))
		initiate := (&sequence{last: s.initiateNonce - 1}).seal(append([]byte(initiateName), cookie...),
			slices.Concat(s.claimed[:], vouch, s.metadata), forInitiate, mustShareKey(t, theirs, "transient"))
		_ = writeCommand(socket, s.editInitiate(initiate))    // see above
		_, _ = readCommand(socket, readyName, 0, maxMetadata) // see above
	}
	return (<-result).err
}

func flip(at int) func([]byte) []byte {
	return func(b []byte) []byte {
		b[at] ^= 1
		return b
	}
}

func TestAcceptEnforcesTheRules(t *testing.T) {
	t.Parallel()
	var earlier []byte
	good := goodScript()
	good.metadata = make([]byte, maxMetadata)
	good.editInitiate = func(b []byte) []byte { earlier = b; return b }
	must(t, good.play(t))

	other := PublicKey(fixedKey("other"))
	for name, test := range map[string]struct {
		change func(*script)
		want   string
	}{
		"short HELLO":         {func(s *script) { s.padding = s.padding[1:] }, "199 bytes"},
		"long HELLO":          {func(s *script) { s.padding = make([]byte, 73) }, "201 bytes"},
		"no HELLO":            {func(s *script) { s.editHello = flip(1) }, "in place of HELLO"},
		"version":             {func(s *script) { s.version[1] = 1 }, "version 1.1"},
		"padding":             {func(s *script) { s.padding[71] = 1 }, "padding"},
		"signature":           {func(s *script) { s.signature[63] = 1 }, "signature"},
		"server key":          {func(s *script) { s.serverKey = other }, "server key"},
		"weak transient key":  {func(s *script) { s.transientPublic = Key{1} }, "low order"},
		"weak permanent key":  {func(s *script) { s.claimed = Key{} }, "low order"},
		"another's key":       {func(s *script) { s.claimed = other }, "vouch does not open"},
		"vouch for a session": {func(s *script) { s.vouchedClient = other }, "vouch is for another"},
		"vouch for a server":  {func(s *script) { s.vouchedServer = other }, "vouch is for another"},
		"repeated nonce":      {func(s *script) { s.initiateNonce = 1 }, "nonce 1 after 1"},
		"altered cookie":      {func(s *script) { s.editInitiate = flip(50) }, "cookie"},
		"altered box":         {func(s *script) { s.editInitiate = flip(256) }, "box does not open"},
		"replayed INITIATE":   {func(s *script) { s.editInitiate = func([]byte) []byte { return earlier } }, "cookie"},
		"short INITIATE":      {func(s *script) { s.editInitiate = func(b []byte) []byte { return b[:256] } }, "256 bytes"},
		"too much metadata":   {func(s *script) { s.metadata = make([]byte, maxMetadata+1) }, "in place of INITIATE"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := goodScript()
			test.change(&s)
			if err := s.play(t); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), test.want) {
				t.Fatalf("got %v; want %q", err, test.want)
			}
		})
	}
}

func TestEveryPointOfLowOrderIsRejected(t *testing.T) {
	t.Parallel()
	for _, text := range []string{
		"00" + strings.Repeat("00", 31),
		"01" + strings.Repeat("00", 31),
		"e0eb7a7c3b41b8ae1656e3faf19fc46ada098deb9c32b1fd866205165f49b800",
		"5f9c95bca3508c24b1d0b1559c83ef5b04445cc4581c8e86d8224eddd09f1157",
		"ec" + strings.Repeat("ff", 30) + "7f",
		"ed" + strings.Repeat("ff", 30) + "7f",
		"ee" + strings.Repeat("ff", 30) + "7f",
	} {
		point, err := hex.DecodeString(text)
		must(t, err)
		for _, ignoredBit := range []byte{0, 0x80} {
			point[31] |= ignoredBit
			if _, err := sharedKey(Key(point), fixedKey("server")); !errors.Is(err, ErrInvalid) {
				t.Errorf("%x: got %v", point, err)
			}
		}
	}
}

func TestDialChecksTheServersAnswer(t *testing.T) {
	t.Parallel()
	for want, answer := range map[string]string{
		`refused the connection: "no"`: errorName + "\x02no",
		"not from the owner":           welcomeName + strings.Repeat("x", 160),
	} {
		var wire bytes.Buffer
		must(t, writeCommand(&wire, []byte(answer)))
		_, err := Dial(&tape{from: &wire}, PublicKey(fixedKey("server")), fixedKey("client"), nil)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
}

func FuzzAccept(f *testing.F) {
	var hello bytes.Buffer
	must(f, writeCommand(&hello, goodScript().hello(f)))
	f.Add(hello.Bytes())
	f.Add(slices.Concat(framing.AppendFlags(hello.Bytes(), framing.FlagCommand, 257), []byte(initiateName), make([]byte, 248)))
	f.Add([]byte("\x06\xff\xff\xff\xff\xff\xff\xff\xff"))
	f.Add([]byte("\x04\x06" + errorName))
	secret := fixedKey("server")
	public := PublicKey(secret)
	f.Fuzz(func(t *testing.T, stream []byte) {
		socket := &tape{from: bytes.NewReader(stream)}
		if _, err := Accept(socket, public, secret, testLimit); err == nil {
			t.Fatal("admitted a client that cannot have read its cookie")
		}
		if socket.written.Len() > len(stream) {
			t.Fatalf("answered %d bytes with %d", len(stream), socket.written.Len())
		}
	})
}
