package bsonproto

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

// The default and the limits of a keyed queue's settings.
const (
	DefaultDedupeWindow = 10 * time.Minute
	MinDedupeWindow     = time.Second
	MaxDedupeWindow     = 7 * 24 * time.Hour
	MaxKeyParts         = 32
)

// Keyed is how a keyed queue treats its keys. In a request, a zero field means the default.
type Keyed struct {
	// Parts is how many of a key's dot-separated parts are its ordering key. With 0, the whole key is.
	// Messages with the same ordering key have one home, and one order.
	Parts int `bson:"Parts" json:"key_parts"`
	// DedupeWindowMillis is how long a message's key and ID are remembered.
	DedupeWindowMillis int64 `bson:"DedupeWindowMillis" json:"dedupe_window_ms"`
	// KeepLast keeps each key's newest message beyond retention.
	KeepLast bool `bson:"KeepLast" json:"keep_last"`
}

// DedupeWindow returns how long a message's key and ID are remembered.
func (k Keyed) DedupeWindow() time.Duration {
	return cmp.Or(time.Duration(k.DedupeWindowMillis)*time.Millisecond, DefaultDedupeWindow)
}

// Check says what is wrong with the settings, or returns nil.
func (k Keyed) Check() error {
	switch window := k.DedupeWindowMillis; {
	case k.Parts < 0 || k.Parts > MaxKeyParts:
		return fmt.Errorf("the key parts go from 1 to %d, or are 0 for the whole key", MaxKeyParts)
	case window != 0 && (window < MinDedupeWindow.Milliseconds() || window > MaxDedupeWindow.Milliseconds()):
		return errors.New("the dedupe window goes from 1 s to 7 days")
	}
	return nil
}

// KeyPoints is the number of points in a keyed queue's key space. The hash of an ordering key picks one.
const KeyPoints int64 = 1 << 32

// KeyRange is the points of the key space from From, and below To. An empty range is zero.
type KeyRange struct {
	From int64 `bson:"From" json:"from"`
	To   int64 `bson:"To" json:"to"`
}

// IsEmpty reports whether r has no point.
func (r KeyRange) IsEmpty() bool { return r.From >= r.To }

// Contains reports whether r has a point.
func (r KeyRange) Contains(point int64) bool { return r.From <= point && point < r.To }

// Covers reports whether r has every point of another range.
func (r KeyRange) Covers(other KeyRange) bool {
	return other.IsEmpty() || r.From <= other.From && other.To <= r.To
}

// KeyMap says which Exchange is the home of which keys. Once shared, it is never changed.
type KeyMap struct {
	// Version rises whenever Homes changes.
	Version int64 `bson:"Version" json:"version"`
	// Homes cover the key space, in order. No Exchange has more than one.
	Homes []KeyHome `bson:"Homes" json:"homes"`
	// Move is the split or merge that is under way, and will lead to the next Version. Homes does not show it yet.
	Move *KeyMove `bson:"Move,omitempty" json:"move,omitempty"`
}

// KeyHome is the range of the Exchange with this ID.
type KeyHome struct {
	KeyRange `bson:",inline"`
	Exchange int `bson:"Exchange" json:"exchange"`
}

// KeyMove hands a range from one Exchange to another, by their IDs.
type KeyMove struct {
	KeyRange `bson:",inline"`
	Source   int `bson:"Source" json:"source"`
	Target   int `bson:"Target" json:"target"`
}
