package auth

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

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
	// Replaced has the earlier secrets and keys that are still in their grace, oldest first.
	Replaced []Replaced `bson:",omitempty" json:"-" level:"2"`
}

// Replaced is what one rotation has replaced: a secret, a CURVE key or both.
type Replaced struct {
	// Revision is that of the rotation.
	Revision   int64
	SecretHash string `bson:",omitempty"`
	CurveKey   string `bson:",omitempty"`
	Grace      Grace
}

// Grace is the time for which something that was replaced goes on working. It has both a length and an end in
// Unix time, so that it survives a restart, and a clock that is set back cannot stretch it without bound.
type Grace struct{ Millis, UntilMillis int64 }

// left returns how much of the grace remains at most, by a wall clock that shows now.
func (g Grace) left(now time.Time) time.Duration {
	return time.Duration(max(0, min(g.Millis, g.UntilMillis-now.UnixMilli()))) * time.Millisecond
}

// GraceUntil returns when the last of u's replaced secrets and keys stops working, or the zero time if it has none.
func (u User) GraceUntil() (last time.Time) {
	for _, r := range u.Replaced {
		if until := time.UnixMilli(r.Grace.UntilMillis).UTC(); until.After(last) {
			last = until
		}
	}
	return last
}

// HasKey reports whether key is u's CURVE key, or one that is in its grace.
func (u User) HasKey(key string) bool {
	return key != "" && (u.CurveKey == key || slices.ContainsFunc(u.Replaced, func(r Replaced) bool { return r.CurveKey == key }))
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
