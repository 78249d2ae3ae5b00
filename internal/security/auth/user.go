package auth

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/roq-go/roq/bsonproto"
)

const maxPatterns = 64

var (
	userName     = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,63}$`)
	queuePattern = regexp.MustCompile(`^[A-Za-z0-9._*-]{1,128}$`)
	secretHash   = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// User is a user as the cluster stores it.
type User struct {
	Name       string           `json:"name"`
	Rights     bsonproto.Rights `json:"rights"`
	SecretHash string           `bson:",omitempty" json:"secret_hash,omitempty"`
	CurveKey   string           `bson:",omitempty" json:"curve_key,omitempty"`
	// Added is the revision that added it, which tells it from an earlier user of that name.
	Added int64 `json:"-"`
}

// Check says what keeps u from being a user, or returns nil.
func (u User) Check() error {
	patterns := slices.Concat(u.Rights.Publish, u.Rights.Subscribe, u.Rights.Observe, u.Rights.Admin)
	switch {
	case !userName.MatchString(u.Name):
		return fmt.Errorf("invalid user name %.80q: use 1 to 64 of A-Z a-z 0-9 . _ @ - and start with a letter or digit", u.Name)
	case u.SecretHash == "" && u.CurveKey == "":
		return errors.New("a user needs a secret, a CURVE key or both")
	case u.SecretHash != "" && !secretHash.MatchString(u.SecretHash):
		return errors.New("a secret's hash is its SHA-256, as 64 lower-case hexadecimal digits")
	case len(patterns) == 0 || len(patterns) > maxPatterns:
		return fmt.Errorf("a user needs 1 to %d rights, and this one has %d", maxPatterns, len(patterns))
	}
	for _, pattern := range patterns {
		if !queuePattern.MatchString(pattern) {
			return fmt.Errorf("invalid queue pattern %.140q: use a queue's name, with * for any characters", pattern)
		}
	}
	if u.CurveKey == "" {
		return nil
	}
	_, err := ParseKey(u.CurveKey)
	return err
}

// AdministersCluster reports whether u may do everything that a user can.
func (u User) AdministersCluster() bool { return matchesAny(u.Rights.Admin, WholeCluster) }

// NewSecret returns a secret with at least 128 random bits.
func NewSecret() string { return rand.Text() }

// HashSecret returns what is stored of a secret. A slow hash would add nothing: secrets are never
// chosen by people, so there is no list to try.
func HashSecret(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}
