package curve

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/crypto/curve25519"
	"golang.org/x/crypto/nacl/box"
	"golang.org/x/crypto/nacl/secretbox"
)

// A nonce starts with the purpose of its box, so that no box can stand in for another.
const (
	forHello         = "CurveZMQHELLO---"
	forInitiate      = "CurveZMQINITIATE"
	forReady         = "CurveZMQREADY---"
	forClientMessage = "CurveZMQMESSAGEC"
	forServerMessage = "CurveZMQMESSAGES"

	forWelcome = "WELCOME-"
	forCookie  = "COOKIE--"
	forVouch   = "VOUCH---"
)

var errNoncesExhausted = errors.New("this CURVE connection has used up its nonces; connect again")

// Key is a Curve25519 key, public or secret.
type Key = [keySize]byte

// NewSecretKey returns a random key.
func NewSecretKey() (k Key) {
	_, _ = rand.Read(k[:]) // It never fails.
	return k
}

// PublicKey returns the public key that belongs to a secret one.
func PublicKey(secret Key) Key {
	public, _ := curve25519.X25519(secret[:], curve25519.Basepoint) // It fails only for other points.
	return Key(public)
}

// boxKey seals and opens boxes. With a key that two sides have agreed on, a secretbox is a box.
type boxKey = [keySize]byte

// sharedKey returns the key of the boxes between the owners of two keys.
func sharedKey(public, secret Key) (key boxKey, _ error) {
	// Anyone could compute the key for a point of low order, and Precompute panics on one.
	if _, err := curve25519.X25519(secret[:], public[:]); err != nil {
		return boxKey{}, fmt.Errorf("%w: a public key of low order", ErrInvalid)
	}
	box.Precompute(&key, &public, &secret)
	return key, nil
}

func makeNonce(purpose string, rest []byte) (nonce [24]byte) {
	copy(nonce[copy(nonce[:], purpose):], rest)
	return nonce
}

// sealRandom appends a random long nonce and a box.
func sealRandom(dst, plain []byte, purpose string, key *boxKey) []byte {
	var random [longNonceSize]byte
	_, _ = rand.Read(random[:]) // It never fails.
	nonce := makeNonce(purpose, random[:])
	return secretbox.Seal(append(dst, random[:]...), plain, &nonce, key)
}

// openRandom undoes sealRandom.
func openRandom(sealed []byte, purpose string, key *boxKey) ([]byte, bool) {
	nonce := makeNonce(purpose, sealed[:longNonceSize])
	return secretbox.Open(nil, sealed[longNonceSize:], &nonce, key)
}

// sequence is the short nonces of one direction, which only ever rise.
type sequence struct {
	last    uint64
	started bool
}

// seal appends the next short nonce and a box. The caller sees to it that a nonce is left.
func (s *sequence) seal(dst, plain []byte, purpose string, key *boxKey) []byte {
	s.last++
	dst = binary.BigEndian.AppendUint64(dst, s.last)
	nonce := makeNonce(purpose, dst[len(dst)-shortNonceSize:])
	return secretbox.Seal(dst, plain, &nonce, key)
}

// open undoes seal, and appends the contents to dst.
func (s *sequence) open(dst, sealed []byte, purpose string, key *boxKey) ([]byte, error) {
	count := binary.BigEndian.Uint64(sealed)
	if s.started && count <= s.last {
		return nil, fmt.Errorf("%w: nonce %d after %d, so a command was replayed or reordered", ErrInvalid, count, s.last)
	}
	nonce := makeNonce(purpose, sealed[:shortNonceSize])
	dst, ok := secretbox.Open(dst, sealed[shortNonceSize:], &nonce, key)
	if !ok {
		return nil, fmt.Errorf("%w: a box does not open, so it was altered or made for another key", ErrInvalid)
	}
	s.last, s.started = count, true
	return dst, nil
}
