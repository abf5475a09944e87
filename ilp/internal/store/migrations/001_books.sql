-- Amounts are units of the ledger's scale; times are Unix milliseconds, 0 for none.

CREATE TABLE ledger (
    prefix   TEXT    NOT NULL,
    currency TEXT    NOT NULL,
    scale    INTEGER NOT NULL,
    secret   BLOB    NOT NULL
);

CREATE TABLE accounts (
    name     TEXT    NOT NULL PRIMARY KEY,
    password BLOB,
    balance  INTEGER NOT NULL,
    held     INTEGER NOT NULL CHECK (held >= 0),
    minimum  INTEGER NOT NULL,
    admin    BOOLEAN NOT NULL,
    disabled BOOLEAN NOT NULL
);

-- seq is that of the transfer's first event, so new rows land at the table's end.
CREATE TABLE transfers (
    seq              INTEGER PRIMARY KEY,
    id               BLOB    NOT NULL UNIQUE,
    payer            TEXT    NOT NULL,
    payee            TEXT    NOT NULL,
    amount           INTEGER NOT NULL CHECK (amount > 0),
    condition        BLOB,
    expires_at       INTEGER NOT NULL,
    memo             BLOB,
    note             BLOB,
    annex            BLOB,
    prepared_at      INTEGER NOT NULL,
    state            TEXT    NOT NULL,
    settled_at       INTEGER NOT NULL,
    fulfillment      BLOB,
    fulfillment_data BLOB,
    rejection        BLOB
);

CREATE INDEX open_transfers ON transfers (expires_at, seq) WHERE state = 'prepared';

-- One row for each change of a transfer, numbered without gaps in commit order.
CREATE TABLE events (
    seq      INTEGER PRIMARY KEY,
    transfer INTEGER NOT NULL,
    payer    TEXT    NOT NULL,
    payee    TEXT    NOT NULL
);

-- One row each time an admin sets a balance: the amount minted, or below zero destroyed.
-- These and the executed transfers add up to each account's balance plus holds.
CREATE TABLE adjustments (
    seq     INTEGER PRIMARY KEY,
    account TEXT    NOT NULL,
    amount  INTEGER NOT NULL,
    made_by TEXT    NOT NULL,
    made_at INTEGER NOT NULL
);
