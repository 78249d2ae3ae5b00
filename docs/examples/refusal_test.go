package examples_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/testkit"
)

const watchedPush = "testdata/watched_push.py"

func (s secured) subscribe() *testkit.Process {
	s.t.Helper()
	subscriber := s.spawn(s.reader, "testdata/sub.py", s.gateway, "q/")
	awaitSubscribers(s.t, s.Client(), 1)
	return subscriber
}

// wantDelivered checks all that has been delivered, by sending a last message behind it.
func (s secured) wantDelivered(subscriber *testkit.Process, want string) {
	s.t.Helper()
	s.feed("last\n", "testdata/push.py", s.gateway, "q/k")
	awaitOutput(s.t, subscriber, "q/k last\n")
	if got := subscriber.Stdout(); got != want+"q/k last\n" {
		s.t.Fatalf("delivered %q; want %q before the last", got, want)
	}
}

// changed returns the user with other credentials.
func changed(t *testing.T, user testkit.User, change func(*auth.CredentialsFile)) testkit.User {
	t.Helper()
	change(&user.CredentialsFile)
	text, err := json.Marshal(user.CredentialsFile)
	must(t, err)
	user.Path = filepath.Join(t.TempDir(), "changed.creds")
	must(t, os.WriteFile(user.Path, text, 0o600))
	return user
}

// answerTo sends bytes on a new connection, and returns what comes back before the other side closes it.
func answerTo(t *testing.T, addr string, stream []byte) []byte {
	t.Helper()
	socket, err := net.Dial("tcp", addr)
	must(t, err)
	defer socket.Close()
	must(t, socket.SetDeadline(time.Now().Add(30*time.Second)))
	_, err = socket.Write(stream)
	must(t, err)
	answer, err := io.ReadAll(socket)
	if !errors.Is(err, syscall.ECONNRESET) {
		must(t, err)
	}
	return answer
}

func TestCurveRefusesStrangers(t *testing.T) {
	t.Parallel()
	s := startSecured(t, nil)
	subscriber := s.subscribe()
	q, err := s.Client().Queue(t.Context(), "q")
	must(t, err)
	other := auth.NewSecretKey()
	strangers := map[string]testkit.User{
		"a NULL peer":        {},
		"a wrong server key": changed(t, s.writer, func(f *auth.CredentialsFile) { f.CurveServerKey = other.Public().Z85() }),
		"a wrong secret key": changed(t, s.writer, func(f *auth.CredentialsFile) { f.CurveSecretKey = other.Z85() }),
		"an unknown key": changed(t, s.writer, func(f *auth.CredentialsFile) {
			f.CurvePublicKey, f.CurveSecretKey = other.Public().Z85(), other.Z85()
		}),
	}
	for _, addr := range []string{s.gateway, q.Exchanges[0].Front} {
		for name, user := range strangers {
			if p := s.spawn(user, watchedPush, addr, name); p.Wait() != 0 || p.Stdout() != "closed\n" {
				t.Errorf("%s at %s: got %q; want it closed, and never admitted", name, addr, p.Stdout())
			}
		}
		// libzmq speaks 2.0 only to a peer that does, so this is a PUSH of that version by hand.
		const signature, pushWithoutIdentity = "\xff\x00\x00\x00\x00\x00\x00\x00\x01\x7f", "\x01\x08\x00\x00"
		if answer := answerTo(t, addr, []byte(signature+pushWithoutIdentity+"\x01\x03q/k\x00\x03old")); len(answer) > len(signature)+1 {
			t.Errorf("a ZMTP 2.0 peer at %s got %q; want no more than the signature and version", addr, answer)
		}
	}
	s.wantDelivered(subscriber, "")
}

func TestCurveRefusesARemovedKey(t *testing.T) {
	t.Parallel()
	s := startSecured(t, nil)
	subscriber := s.subscribe()
	leaver := s.AddUser("leaver", client.Rights{Publish: []string{"q"}})
	q, err := s.Client().Queue(t.Context(), "q")
	must(t, err)
	atGateway := s.spawn(leaver, watchedPush, s.gateway, "before")
	atFront := s.spawn(leaver, watchedPush, q.Exchanges[0].Front)
	awaitOutput(t, subscriber, "before\n")
	awaitOutput(t, atFront, "admitted\n")

	must(t, s.Client().RemoveUser(t.Context(), "leaver"))
	wantOutput(t, atGateway, "admitted\nclosed\n")
	wantOutput(t, atFront, "admitted\nclosed\n")
	wantOutput(t, s.spawn(leaver, watchedPush, s.gateway, "after"), "closed\n")
	s.wantDelivered(subscriber, "q/k before\n")
}

// The frames that a PUSH sends start with HELLO and INITIATE. Then each message has a topic and a payload.
const firstTopic, firstPayload, secondPayload = 2, 3, 5

func TestCurveRefusesATamperedStream(t *testing.T) {
	t.Parallel()
	for name, forward := range map[string]func(frames [][]byte) []byte{
		"replayed": func(frames [][]byte) []byte {
			if len(frames)-1 == firstPayload {
				return slices.Concat(frames[firstPayload], frames[firstTopic], frames[firstPayload])
			}
			return frames[len(frames)-1]
		},
		"altered": func(frames [][]byte) []byte {
			frame := frames[len(frames)-1]
			if len(frames)-1 == secondPayload {
				frame[len(frame)-1] ^= 1
			}
			return frame
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startSecured(t, nil)
			subscriber := s.subscribe()
			proxy, _ := startProxy(t, s.gateway, forward)
			wantOutput(t, s.spawn(s.writer, watchedPush, proxy, "one", "two"), "admitted\nclosed\n")
			awaitOutput(t, subscriber, "one\n")
			s.wantDelivered(subscriber, "q/k one\n")
		})
	}
}

func TestCurveRefusesAReplayedHandshake(t *testing.T) {
	t.Parallel()
	s := startSecured(t, nil)
	subscriber := s.subscribe()
	proxy, recording := startProxy(t, s.gateway, func(frames [][]byte) []byte { return frames[len(frames)-1] })
	push := s.spawn(s.writer, watchedPush, proxy, "one", "two")
	awaitOutput(t, subscriber, "two\n")
	push.Kill()

	answer := answerTo(t, s.gateway, <-recording)
	if !bytes.Contains(answer, []byte("\x07WELCOME")) || bytes.Contains(answer, []byte("\x05READY")) {
		t.Errorf("got %q; want a WELCOME, and no READY", answer)
	}
	s.wantDelivered(subscriber, "q/k one\nq/k two\n")
}

// startProxy relays one connection to target. After each of the client's frames, forward gets all of
// them so far and returns what to send. Recording gets what was sent, once the connection is over.
func startProxy(t *testing.T, target string, forward func(frames [][]byte) []byte) (addr string, recording <-chan []byte) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	recorded := make(chan []byte, 1)
	var relays sync.WaitGroup
	t.Cleanup(func() { // by now the client's process has ended
		listener.Close()
		relays.Wait()
	})
	relays.Go(func() {
		var sent bytes.Buffer
		defer func() { recorded <- sent.Bytes() }()
		client, err := listener.Accept()
		if err != nil {
			return
		}
		defer client.Close()
		server, err := net.Dial("tcp", target)
		if err != nil {
			t.Error(err)
			return
		}
		defer server.Close()
		relays.Go(func() {
			defer client.Close()
			_, _ = io.Copy(client, server) // however it ends, the client sees a closed connection
		})
		t.Log("the proxy has stopped:", relayFrames(io.MultiWriter(&sent, server), client, forward))
	})
	return listener.Addr().String(), recorded
}

func relayFrames(to io.Writer, from io.Reader, forward func(frames [][]byte) []byte) error {
	const greetingSize, flagLong = 64, 2
	if _, err := io.CopyN(to, from, greetingSize); err != nil {
		return err
	}
	var frames [][]byte
	for {
		var frame bytes.Buffer
		if _, err := io.CopyN(&frame, from, 2); err != nil {
			return err
		}
		size := int64(frame.Bytes()[1])
		if frame.Bytes()[0]&flagLong != 0 {
			if _, err := io.CopyN(&frame, from, 7); err != nil {
				return err
			}
			size = int64(binary.BigEndian.Uint64(frame.Bytes()[1:]))
		}
		if _, err := io.CopyN(&frame, from, size); err != nil {
			return err
		}
		frames = append(frames, frame.Bytes())
		if _, err := to.Write(forward(frames)); err != nil {
			return err
		}
	}
}
