package auth

import (
	"crypto/hmac"
	"encoding/base64"
	"strconv"
	"strings"
	"time"
)

// TokenLifetime is how long a token works.
const TokenLifetime = 7 * 24 * time.Hour

// A Token is "ACCOUNT.EXPIRY.MAC". The MAC covers the stored password too, so a
// token outlives a restart but not a change of password.
type Token string

// NewToken returns a token for the account whose stored password is hash.
func NewToken(secret []byte, account string, hash []byte) Token {
	return sign(secret, account+"."+strconv.FormatInt(time.Now().Add(TokenLifetime).Unix(), 10), hash)
}

func sign(secret []byte, claim string, hash []byte) Token {
	return Token(claim + "." + base64.RawURLEncoding.EncodeToString(MAC(secret, "token "+claim+" "+string(hash))))
}

// Account returns the name that t claims.
func (t Token) Account() string {
	account, _, _ := strings.Cut(string(t), ".")
	return account
}

// Valid reports whether t is genuine and has not expired.
func (t Token) Valid(secret, hash []byte) bool {
	parts := strings.SplitN(string(t), ".", 3)
	if len(parts) != 3 {
		return false
	}
	expiry, err := strconv.ParseInt(parts[1], 10, 64)
	return err == nil && time.Now().Unix() < expiry && hmac.Equal([]byte(t), []byte(sign(secret, parts[0]+"."+parts[1], hash)))
}
