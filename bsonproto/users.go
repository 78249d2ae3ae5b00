package bsonproto

import "time"

// MaxGrace bounds how long a user's replaced secret and CURVE key go on working.
const MaxGrace = 90 * 24 * time.Hour

// Rights says what a user may do. Each list holds patterns of queue names, in which * stands for any
// characters. What concerns the whole cluster needs the pattern "*".
type Rights struct {
	Publish   []string `bson:"Publish,omitempty" json:"publish,omitempty"`
	Subscribe []string `bson:"Subscribe,omitempty" json:"subscribe,omitempty"`
	Observe   []string `bson:"Observe,omitempty" json:"observe,omitempty"`
	// Admin includes the other three.
	Admin []string `bson:"Admin,omitempty" json:"admin,omitempty"`
}

// User is a user as it is listed.
type User struct {
	Name      string `bson:"Name" json:"name"`
	Rights    Rights `bson:"Rights" json:"rights"`
	HasSecret bool   `bson:"HasSecret" json:"has_secret"`
	// CurveKey is the user's CURVE public key in Z85, if it has one.
	CurveKey string `bson:"CurveKey,omitempty" json:"curve_key,omitempty"`
	// GraceUntil is when the last of its replaced secrets and keys stops working. It is zero if none works.
	GraceUntil time.Time `bson:"GraceUntil,omitempty" json:"grace_until,omitzero"`
}

// AddUserRequest adds a user with a secret, a CURVE key or both.
type AddUserRequest struct {
	Cmd    Command `bson:"CMD"`
	Name   string  `bson:"Name"`
	Rights Rights  `bson:"Rights"`
	// SecretHash is the SHA-256 of a random secret, in hexadecimal. The secret stays with the caller.
	SecretHash string `bson:"SecretHash,omitempty"`
	CurveKey   string `bson:"CurveKey,omitempty"`
}

// SetUserRequest replaces a user's rights.
type SetUserRequest struct {
	Cmd    Command `bson:"CMD"`
	Name   string  `bson:"Name"`
	Rights Rights  `bson:"Rights"`
}

// RotateUserRequest gives a user a new secret, a new CURVE key or both. One that is left out stays as it is.
type RotateUserRequest struct {
	Cmd        Command `bson:"CMD"`
	Name       string  `bson:"Name"`
	SecretHash string  `bson:"SecretHash,omitempty"`
	CurveKey   string  `bson:"CurveKey,omitempty"`
	// GraceMillis is how long those that are replaced go on working. No earlier grace outlasts it.
	GraceMillis int64 `bson:"GraceMillis"`
}

// RemoveUserRequest removes a user, and closes its connections.
type RemoveUserRequest struct {
	Cmd  Command `bson:"CMD"`
	Name string  `bson:"Name"`
}

// UsersReply lists the users by name.
type UsersReply struct {
	Reply `bson:",inline"`
	Users []User `bson:"Users"`
}
