-- COPY logs a page of rows in one record, after the TOAST chunks of the whole batch.
create table load (id int primary key, odd text generated always as (repeat('o', id % 7)) stored, wide char(2500));
alter table load alter wide set storage external;
copy load (id) from program 'seq 1 2500';
copy load (id, wide) from program $$awk 'BEGIN { for (n = 3000; n < 3200; n++) print n "," (n % 50 % 49 ? "" : n) }'$$ (format csv);
-- Fills holes, so the rows of a record are not next to each other.
delete from load where id % 3 = 0;
vacuum load;
begin;
savepoint s;
copy load (id) from program 'seq 4000 4100';
rollback to s;
copy load (id) from program 'seq 4050 4900';
commit;
begin;
create table ice (id int primary key);
copy ice from program 'seq 1 600' (freeze);
commit;
create table split (id int primary key) partition by hash (id);
create table split_0 partition of split for values with (modulus 2, remainder 0);
create table split_1 partition of split for values with (modulus 2, remainder 1);
copy split from program 'seq 1 1200';
