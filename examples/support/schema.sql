CREATE TABLE config (name text PRIMARY KEY, value jsonb NOT NULL);
CREATE TABLE customers (id text PRIMARY KEY, name text NOT NULL, plan text NOT NULL);
CREATE TABLE orders (id text PRIMARY KEY, customer text REFERENCES customers, item text, status text);

INSERT INTO config VALUES ('model', '"gpt-4o"'), ('history', '7'), ('return_days', '30');
INSERT INTO customers VALUES ('c-42', 'Ada', 'gold');
INSERT INTO orders VALUES ('A-17', 'c-42', 'teapot', 'delivered'), ('A-18', 'c-42', 'kettle', 'packing');
