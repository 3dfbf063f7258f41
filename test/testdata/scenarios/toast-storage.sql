-- A table's TOAST relation comes late, and gets a new file in every way there is.
create or replace function noise(seed int, size int) returns text language sql immutable
  return (select left(string_agg(md5(seed || ':' || n), ''), size) from generate_series(0, size / 32) n);
create table blob (id int primary key);
begin;
insert into blob values (1);
alter table blob add body text;
insert into blob values (2, noise(2, 6000));
savepoint s;
truncate blob;
insert into blob values (3, noise(3, 6000));
rollback to s;
insert into blob values (4, noise(4, 6000));
truncate blob;
insert into blob values (5, noise(5, 6000));
truncate blob;
insert into blob values (6, noise(6, 6000));
commit;
vacuum full blob;
insert into blob values (7, noise(7, 6000));
begin;
cluster blob using blob_pkey;
update blob set body = noise(8, 6000) where id = 6;
alter table blob alter id type bigint;
update blob set id = 9, body = body || '!' where id = 7;
commit;
reindex table blob;
do $$ begin execute 'reindex table ' || (select reltoastrelid::regclass from pg_class where oid = 'blob'::regclass); end $$;
insert into blob values (10, noise(10, 6000));
-- The chunks of a row that fails are not those of the next row.
begin;
savepoint s;
\fails
insert into blob values (10, noise(11, 6000));
rollback to s;
insert into blob values (11, noise(12, 6000));
commit;
