package auth

import (
	"encoding/binary"
	"errors"
	"math"
	"strings"

	"github.com/roq-go/roq/internal/transport/curve"
)

// z85 is the alphabet in which ZeroMQ prints keys (RFC 32): five digits for every four bytes.
const z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"

// errBadKey does not quote the text, which may be a secret key.
var errBadKey = errors.New("a CURVE key is 40 characters of Z85, as zmq_curve_keypair makes them")

// Key is a CURVE key, public or secret.
type Key curve.Key

// NewSecretKey returns a random key.
func NewSecretKey() Key { return curve.NewSecretKey() }

// Public returns the public key that belongs to a secret one.
func (k Key) Public() Key { return curve.PublicKey(k) }

// Z85 returns the key as text. It is not String, so that no log prints a secret key by accident.
func (k Key) Z85() string {
	var text [40]byte
	for word := range len(k) / 4 {
		value := binary.BigEndian.Uint32(k[4*word:])
		for digit := 4; digit >= 0; digit-- {
			text[5*word+digit], value = z85[value%85], value/85
		}
	}
	return string(text[:])
}

// ParseKey reads a key in Z85.
func ParseKey(text string) (k Key, _ error) {
	if len(text) != 40 {
		return Key{}, errBadKey
	}
	for word := range len(k) / 4 {
		var value int64
		for _, char := range []byte(text[5*word : 5*word+5]) {
			digit := strings.IndexByte(z85, char)
			value = 85*value + int64(digit)
			if digit < 0 || value > math.MaxUint32 {
				return Key{}, errBadKey
			}
		}
		binary.BigEndian.PutUint32(k[4*word:], uint32(value))
	}
	return k, nil
}
